#include "backends/gpu/vendor/cuda/compiler.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "gpu/vendor.hpp"

namespace recurra::gpu::cuda {
namespace {

class NvrtcCompiler : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string missing = error_of(nvrtc); !missing.empty()) GTEST_SKIP() << missing;
  }
};

TEST(DeviceHeaders, AreEmbeddedUnchangedUnderTheirNames) {
  for (const char* vendor : {"cuda", "hip"}) {
    const std::vector<DeviceHeader> headers = device_headers(vendor);
    for (const char* name : {"device.cuh", "math/cells.hpp"}) {
      EXPECT_EQ(std::ranges::count(headers, name, &DeviceHeader::name), 1) << name;
    }
    for (const auto& [name, embedded] : headers) {
      const std::string folder = name == "device.cuh" ? text("backends/gpu/vendor/", vendor, '/') : "";
      EXPECT_TRUE(embedded == text(std::ifstream(text(RECURRA_SOURCE_DIR "/src/", folder, name)).rdbuf())) << name;
    }
  }
}

TEST_F(NvrtcCompiler, MakesACubinAndReportsItsSpillsWithNoDevice) {
  for (const auto& [type, architecture] : {std::pair{"Rounding", "sm_75"},
                                           {"MatrixProduct<BFloat16>", "sm_80"},
                                           {"WarpExchange", "sm_80"},
                                           {"AllToAll<5>", "sm_90a"},
                                           {"CopyAndSwap", "sm_90a"}}) {
    const Compiler::Result result = make_probe_compiler()->compile(probe(type), architecture);
    EXPECT_EQ(std::string(reinterpret_cast<const char*>(result.binary.data()), 4), "\177ELF");
    EXPECT_PRED2(contains, result.log, "0 bytes spill stores");
    EXPECT_PRED2(contains, result.log, architecture);
  }
}

TEST_F(NvrtcCompiler, ErrorsNameTheirCause) {
  const auto compiler = make_probe_compiler();
  const auto compile = [&](const char* type, const char* architecture) {
    return error_of([&] { std::ignore = compiler->compile(probe(type), architecture); });
  };
  EXPECT_PRED2(contains, compile("Absent", "sm_80"), "\"Absent\" is undefined");
  EXPECT_PRED2(contains, compile("Rounding", "sm_999"), "cannot compile for sm_999; install");
}

TEST_F(NvrtcCompiler, ItsIdentityFollowsTheHeaders) {
  EXPECT_EQ(make_compiler()->identity(), make_compiler()->identity());
  std::vector<DeviceHeader> changed = device_headers("cuda");
  changed.back().text += ' ';
  EXPECT_NE(make_compiler()->identity(), make_compiler(changed)->identity());
}

TEST_F(NvrtcCompiler, TheEnvironmentGivesWaitsADeadline) {
  const auto compiler_with = [](const char* deadline) {
    const Variable variable("RECURRA_KERNEL_DEADLINE", deadline);
    return make_probe_compiler();
  };
  const auto patient = compiler_with(nullptr);
  const auto strict = compiler_with("1");
  EXPECT_TRUE(patient->identity() != strict->identity());
  const KernelSource waiting = probe("AllToAll<2>");
  EXPECT_LT(patient->compile(waiting, "sm_90a").binary.size(), strict->compile(waiting, "sm_90a").binary.size());
}

}  // namespace
}  // namespace recurra::gpu::cuda
