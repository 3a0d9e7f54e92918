// What each card gets, and that the NVRTC at hand compiles it. `make test-oldest` runs these with NVRTC 12.0.
#include "backends/gpu/vendor/cuda/architectures.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/gpu/probes/bare_exchange.hpp"
#include "backends/gpu/vendor/cuda/compiler.hpp"
#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "gpu/compiled_cells.hpp"
#include "gpu/cuda/devices.hpp"
#include "gpu/helpers.hpp"
#include "gpu/suite.hpp"

namespace recurra::gpu::cuda {
namespace {

using enum CellKind;
using enum DataType;

TEST(Architectures, ACardNewerThanNvrtcTakesTheHighestTargetOfItsMajorVersion) {
  const Toolchain old = {128, {75, 80, 86, 89, 90, 100, 101, 120}};
  EXPECT_EQ(nvidia_device(103, old).architecture, "sm_100");
  EXPECT_EQ(nvidia_device(101, old).architecture, "sm_101");
  EXPECT_EQ(nvidia_device(121, old).architecture, "sm_120");
  EXPECT_EQ(nvidia_device(121).architecture, "sm_121");
  EXPECT_EQ(nvidia_device(90, old).architecture, "sm_90a");
  EXPECT_EQ(nvidia_device(130, old).architecture, "sm_130");
}

TEST(Architectures, AnOldNvrtcIsAskedForNoInstructionThatItLacks) {
  const auto device = [](int version) { return nvidia_device(90, {version, {90}}); };
  EXPECT_FALSE(device(120).clusters);
  EXPECT_TRUE(device(121).clusters);
  EXPECT_FALSE(device(122).posts_packets);
  EXPECT_TRUE(device(123).posts_packets);
}

TEST(Architectures, ACardThatCuda13DroppedPrefersTheLibrariesOf12) {
  EXPECT_EQ(usable_majors(13000, 70), (std::vector{12, 13}));
  EXPECT_EQ(usable_majors(13000, 75), (std::vector{13, 12}));
  EXPECT_EQ(usable_majors(12080, 90), std::vector{12});
}

TEST(Architectures, AGeForceSumsInFloat32AtHalfTheRate) {
  EXPECT_EQ(nvidia_device(89).tensor_rate, 512);
  EXPECT_EQ(with_architecture({.name = "NVIDIA L40S", .capability = 89}, kNewestToolchain).tensor_rate, 1024);
}

TEST(Architectures, ACardCanBeLimitedToAnOlderOnesInstructions) {
  const DeviceProperties device = limited_to("t4", nvidia_device(90));
  EXPECT_EQ(device.capability, 75);
  EXPECT_EQ(device.shared_bytes, 64 << 10);
  EXPECT_EQ(device.multiprocessors, 132);
  EXPECT_FALSE(device.clusters || device.tf32);
  EXPECT_EQ(target_options(device.architecture),
            (std::vector<std::string>{"--gpu-architecture=sm_90", "-DRECURRA_ARCH=750"}));
  EXPECT_PRED2(contains, error_of([] { limited_to("T5", nvidia_device(90)); }), "one of");
  EXPECT_PRED2(contains, error_of([] { limited_to("a100", nvidia_device(75)); }), "lacks");
}

class Card : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Architectures, Card, testing::Values(60, 70, 75, 80, 90, 121),
                         [](const auto& info) { return text("sm_", info.param); });

TEST_P(Card, CompilesAKernelOfEachKindThatItIsOffered) {
  if (const std::string missing = error_of(nvrtc); !missing.empty()) GTEST_SKIP() << missing;
  const Toolchain toolchain = {10 * nvrtc().major + nvrtc().minor, nvrtc().targets};
  if (std::ranges::none_of(toolchain.targets,
                           [](int target) { return target / 10 == GetParam() / 10 && target <= GetParam(); }))
    GTEST_SKIP() << "NVRTC " << toolchain.version << " has no target for this card";
  Hardware hardware = nvidia(GetParam());
  hardware.properties = nvidia_device(GetParam(), toolchain);
  if (!hardware.properties.clusters) hardware.resident_clusters = {0, hardware.properties.multiprocessors};

  std::map<std::string, KernelSource> kinds;
  for (const DataType type : {bfloat16, float32, float64}) {
    Problem problem = layer(gru, type, 40, 8);
    problem.tf32 = false;
    problem.layers = 2;
    const Planner planner(problem, hardware);
    for (const auto& candidate : planner.candidates(type == float32 ? Pass::backward : Pass::forward, 0)) {
      for (const KernelSource& source : candidate->sources())
        kinds.try_emplace(text(source.header, source.name, candidate->offer.team_blocks > 1), source);
    }
  }
  ASSERT_GE(kinds.size(), 8);
  kinds.try_emplace("exchange", exchange_source(Strategy::grid));
  const std::unique_ptr<Compiler> compiler = make_compiler();
  for (const auto& kind : kinds)
    EXPECT_EQ(error_of([&] { std::ignore = compiler->compile(kind.second, hardware.properties.architecture); }), "");
  expect_cells_to_compile(hardware.properties, make_compiler());
}

}  // namespace
}  // namespace recurra::gpu::cuda
