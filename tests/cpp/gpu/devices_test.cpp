// The back end as a whole keeps to its call's device and stream, whatever other threads and processes do.
#include <gtest/gtest.h>

#include <array>
#include <filesystem>

#include "gpu/emulator/emulator.hpp"
#include "gpu/helpers.hpp"
#include "gpu/races.hpp"
#include "gpu/scratch.hpp"
#include "support/differential.hpp"
#include "support/host_call.hpp"

namespace recurra::gpu {
namespace {

// Two layers with dropout on a packed batch: kernels of every kind, and products.
struct Job {
  Job(const char* backend, int device, const Batch& given = test::random_batch(BatchKind::packed, 4, 3))
      : batch(given),
        problem(with_batch({.input = 5,
                            .hidden = 40,
                            .layers = 2,
                            .dropout = 0.25,
                            .training = true,
                            .tf32 = true,
                            .device_kind = DeviceKind::gpu,
                            .device_index = device,
                            .backend = backend},
                           batch)),
        operands(test::random_operands(problem, batch)),
        plan(problem) {}

  // Runs both passes, checks the results and where the work went, and returns y.
  test::Values run(void* stream) const {
    test::HostCall call(plan, batch, operands);
    call.forward_place.stream = stream;
    call.backward_place.stream = stream;
    const emulator::Recording recording;
    EXPECT_EQ(call.run(), std::vector<std::string>{});
    EXPECT_FALSE(recording.work().empty());
    for (const emulator::Work& work : recording.work()) {
      EXPECT_EQ(work.device, problem.device_index) << work.name;
      EXPECT_EQ(work.stream, stream) << work.name;
    }
    const test::Report report = test::judge(problem, batch, operands, call.results());
    EXPECT_TRUE(report.passes()) << report;
    return call.results().y;
  }

  Batch batch;
  Problem problem;
  test::Operands operands;
  Plan plan;
};

class Devices : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Devices, testing::Values("block", "cluster", "grid", "stepwise"),
                         [](const auto& backend) { return std::string(backend.param); });

// The emulator throws if a kernel or a product is used on another device than its own.
TEST_P(Devices, EachCallKeepsToItsDeviceAndStream) {
  const Job first(GetParam(), emulator::kHopper);
  EXPECT_EQ(emulator::current_device(), -1);
  const Entered callers(open_runtime(emulator::kTuring));
  const Job second(GetParam(), emulator::kSecondHopper);
  std::array<char, 4> streams{};
  for (std::size_t i = 0; i < streams.size(); ++i) {
    (i % 2 == 0 ? first : second).run(&streams.at(i));
    EXPECT_EQ(emulator::current_device(), emulator::kTuring);
  }
}

TEST_P(Devices, ThreadsSharingAPlanGiveTheSerialResults) {
  const std::array<Job, 2> jobs = {Job(GetParam(), emulator::kHopper), Job(GetParam(), emulator::kSecondHopper)};
  const std::array serial = {jobs[0].run(nullptr), jobs[1].run(nullptr)};
  const auto run = [&](int thread) {
    return jobs.at(thread % 2).run(&thread) == serial.at(thread % 2) && emulator::current_device() == -1;
  };
  EXPECT_EQ(race_threads(8, run), 8);
}

TEST(EmptyBatch, ClearsItsGradientsOnItsOwnDeviceAndStream) {
  char stream = 0;
  Job("auto", emulator::kSecondHopper, Batch::dense(4, 0)).run(&stream);
}

// Runs the action in a process that has no kernel in memory, with an empty cache on disk.
template <class Action>
void from_cold(const Action& action) {
  const auto run = [&] {
    const Scratch scratch;
    const Variable cache("RECURRA_CACHE_DIR", scratch.file("").c_str());
    action([&] { return std::distance(std::filesystem::directory_iterator(scratch.file("")), {}); });
    return testing::Test::HasFailure() ? 1 : 0;
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(_exit(run()), testing::ExitedWithCode(0), "");
}

bool first_call(int device) {
  Job("block", device).run(nullptr);
  return !testing::Test::HasFailure();
}

TEST(FirstCall, RacedByThreadsOnTwoDevicesCompilesEachKernelOnce) {
  from_cold([](const auto& count_files) {
    EXPECT_EQ(race_threads(8, [](int thread) { return first_call(thread % 2); }), 8);
    EXPECT_GT(emulator::compilations(), 0);
    EXPECT_EQ(emulator::compilations(), count_files());
  });
}

TEST(FirstCall, RacedByProcessesLeavesNothingToCompile) {
  from_cold([](const auto& /*count_files*/) {
    EXPECT_EQ(race_processes(3, [] { return first_call(emulator::kHopper); }), 3);
    first_call(emulator::kHopper);
    EXPECT_EQ(emulator::compilations(), 0);
  });
}

}  // namespace
}  // namespace recurra::gpu
