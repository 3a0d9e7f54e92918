// The emulator finds the mistakes that it is there to find.
#include "gpu/emulator/emulator.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/gpu/jit/kernel_cache.hpp"
#include "gpu/helpers.hpp"

namespace recurra::gpu {
namespace {

constexpr int kSeeds = 12;
constexpr LaunchShape kPair = {.blocks = 2, .threads = 64, .cluster = 2, .shared_bytes = 24};

class Emulator : public testing::Test {
 protected:
  const Kernel& kernel(const std::string& type) { return *load_kernels(runtime_, std::vector{probe(type)})[0]; }

  std::vector<unsigned> run(const std::string& type, const LaunchShape& shape, int option, const void* in = nullptr) {
    std::vector<unsigned> out(std::size_t{shape.blocks} * shape.threads);
    const ProbeArguments arguments = {in, out.data(), option};
    kernel(type).launch(shape, &arguments, nullptr);
    return out;
  }

  // How many seeds make the mistake fail with these words.
  int caught(int mistake, const std::string& words, const void* in = nullptr) {
    int count = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      emulator::set_seed(seed);
      count += error_of([&] { run("Mistakes", kPair, mistake, in); }).find(words) != std::string::npos ? 1 : 0;
    }
    return count;
  }

  Runtime& runtime_ = open_runtime(emulator::kHopper);
  Entered entered_{runtime_};
};

TEST_F(Emulator, AMissingBarrierGivesWrongResults) {
  const LaunchShape shape = {.threads = 64, .shared_bytes = 256};
  for (int seed = 0; seed < kSeeds; ++seed) {
    emulator::set_seed(seed);
    EXPECT_NE(run("PassAround", shape, 1), run("PassAround", shape, 0));
  }
}

TEST_F(Emulator, ASeedRepeatsItsOrderAndOthersChangeIt) {
  const auto racy = [&](int seed) {
    emulator::set_seed(seed);
    return run("PassAround", {.blocks = 32, .threads = 64, .shared_bytes = 256}, 1);
  };
  EXPECT_EQ(racy(2), racy(2));
  EXPECT_NE(racy(2), racy(4));
}

TEST_F(Emulator, ASoundExchangeIsTheSameForEverySeedAndAMissingWaitIsNot) {
  const LaunchShape shape = {.blocks = 8, .threads = 64, .cluster = 4, .shared_bytes = 16 + 512 * 4};
  const std::vector<unsigned> expected = run("AllToAll<4>", shape, 0);
  for (int seed = 0; seed < kSeeds; ++seed) {
    emulator::set_seed(seed);
    EXPECT_EQ(run("AllToAll<4>", shape, 0), expected);
    std::vector<unsigned> hasty;
    error_of([&] { hasty = run("AllToAll<4>", shape, 1); });
    EXPECT_NE(hasty, expected);
  }
}

TEST_F(Emulator, ACopyLandsOnlyWhenItIsAwaited) {
  const LaunchShape shape = {.blocks = 2, .threads = 64, .cluster = 2, .shared_bytes = 528};
  const std::vector<unsigned> in(128, 5);
  for (int seed = 0; seed < kSeeds; ++seed) {
    emulator::set_seed(seed);
    EXPECT_EQ(run("CopyAndSwap", shape, 0, in.data()), in);
    EXPECT_EQ(run("CopyAndSwap", shape, 1, in.data()), std::vector(128, ~0U));
  }
}

TEST_F(Emulator, ReportsASendBeforeTheArrivalsAreInitialized) { EXPECT_GT(caught(0, "not initialized"), 0); }
TEST_F(Emulator, ReportsASendToABlockThatHasExited) { EXPECT_GT(caught(1, "has exited"), kSeeds / 3); }
TEST_F(Emulator, ReportsAWaitThatNeverEnds) { EXPECT_EQ(caught(2, "64 in wait_for"), kSeeds); }
TEST_F(Emulator, ReportsALaneMissingFromACollective) { EXPECT_EQ(caught(3, "31 in a warp's collective"), kSeeds); }
TEST_F(Emulator, ReportsWhereAnAccessIsMisaligned) { EXPECT_EQ(caught(4, "probes.cuh:"), kSeeds); }
TEST_F(Emulator, ReportsASendPastSharedMemory) { EXPECT_EQ(caught(5, "outside the shared memory"), kSeeds); }
TEST_F(Emulator, ReportsExpectingTwiceInAPhase) { EXPECT_EQ(caught(8, "twice"), kSeeds); }

TEST_F(Emulator, SharedMemoryEndsWhereTheLaunchSays) {
  int byte = kPair.shared_bytes - 1;
  run("Mistakes", kPair, 6, &byte);
  ++byte;
  EXPECT_EQ(caught(6, "wrote past", &byte), kSeeds);
  byte = 32;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run("Mistakes", kPair, 6, &byte), "");
}

TEST_F(Emulator, SharedMemoryStartsAsNaN) {
  for (const unsigned word : run("Mistakes", kPair, 7)) EXPECT_TRUE(std::isnan(std::bit_cast<float>(word)));
}

TEST_F(Emulator, HoldsSevenOfTheLargestClusters) {
  const Kernel& any = kernel("PassAround");
  const int all = runtime_.properties().shared_bytes;
  EXPECT_EQ(any.resident({.threads = 64, .shared_bytes = all}), 132);
  EXPECT_EQ(any.resident({.blocks = 16, .threads = 64, .cluster = 16, .shared_bytes = all}), 7);
}

TEST_F(Emulator, OlderDevicesLackClustersAndMatrixUnits) {
  const auto failure_on = [](int device, const std::string& type) {
    Runtime& older = open_runtime(device);
    const Entered entered(older);
    std::vector<float> values(512);
    const ProbeArguments arguments = {values.data(), values.data(), 0};
    const Kernel* loaded = load_kernels(older, std::vector{probe(type)})[0];
    return error_of([&] { loaded->launch({.threads = 32, .shared_bytes = 4096}, &arguments, nullptr); });
  };
  EXPECT_PRED2(contains, failure_on(emulator::kAmpere, "AllToAll<4>"), "has no clusters");
  EXPECT_EQ(failure_on(emulator::kAmpere, "MatrixProduct<Half>"), "");
  EXPECT_PRED2(contains, failure_on(emulator::kTuring, "MatrixProduct<BFloat16>"), "matrix units");
}

TEST_F(Emulator, RefusesKernelsAndProductsOfAnotherDevice) {
  const Kernel& own = kernel("PassAround");
  const auto product = runtime_.plan({.m = 1, .n = 1, .k = 1, .a = {1}, .b = {1}, .c_stride = 1});
  const auto launch = [&] { own.launch({.threads = 64}, nullptr, nullptr); };
  const auto multiply = [&] { product->run(nullptr, nullptr, nullptr, false, nullptr, nullptr); };
  {
    const Entered other(open_runtime(emulator::kSecondHopper));
    EXPECT_PRED2(contains, error_of(launch), "device 1 is current");
    EXPECT_PRED2(contains, error_of(multiply), "device 1 is current");
  }
  EXPECT_EQ(emulator::current_device(), emulator::kHopper);
  runtime_.leave();
  EXPECT_PRED2(contains, error_of(launch), "no device is current");
  EXPECT_PRED2(contains, error_of(multiply), "no device is current");
  runtime_.enter();
}

TEST_F(Emulator, RecordsTheStreamOfItsWork) {
  int stream = 0;
  const emulator::Recording recording;
  runtime_.zero(&stream, sizeof stream, &stream);
  run("PassAround", {.threads = 64, .shared_bytes = 256}, 0);
  ASSERT_EQ(recording.work().size(), 2U);
  EXPECT_EQ(recording.work()[0].stream, &stream);
  EXPECT_EQ(recording.work()[1].stream, nullptr);
  EXPECT_EQ(recording.work()[1].name, "probe");
}

}  // namespace
}  // namespace recurra::gpu
