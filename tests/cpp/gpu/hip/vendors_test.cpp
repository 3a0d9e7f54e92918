// Which runtime a process gets. CTest runs each case in a process of its own.
#include <dlfcn.h>

#include <filesystem>

#include "backends/gpu/vendor/hip/libraries.hpp"
#include "backends/gpu/vendor/select.hpp"
#include "gpu/helpers.hpp"
#include "gpu/hip/rocm.hpp"

namespace recurra::gpu {
namespace {

// With no GPU, the error says whose runtime was tried.
class Vendors : public testing::Test {
 protected:
  void SetUp() override {
    if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr || std::filesystem::exists("/dev/kfd"))
      GTEST_SKIP() << "this machine has a GPU's driver";
    if (testing::UnitTest::GetInstance()->test_to_run_count() > 1) GTEST_SKIP() << "needs a process of its own";
  }

  static std::string refusal() {
    return error_of([] { open_runtime(0); });
  }

  Variable unforced_{"RECURRA_GPU_RUNTIME", nullptr};
};

TEST_F(Vendors, WithNoHintBothAreTriedAndBothCuresGiven) {
  const Variable nowhere("ROCM_PATH", nullptr);
  if (std::filesystem::exists("/opt/rocm")) GTEST_SKIP() << "this machine has ROCm";
  EXPECT_PRED2(contains, refusal(), "Install a driver for CUDA 12");
  EXPECT_PRED2(contains, refusal(), "Install a ROCm build of PyTorch");
}

TEST_F(Vendors, AProcessThatHasLoadedHipGetsHip) {
  RECURRA_NEED_ROCM(error_of(hip::driver));
  EXPECT_TRUE(refusal().starts_with("HIP could not find a GPU")) << refusal();
}

TEST_F(Vendors, TheCallerOutranksWhatIsLoadedAndTheEnvironmentOutranksTheCaller) {
  RECURRA_NEED_ROCM(error_of(hip::driver));
  prefer_runtime("cuda");
  EXPECT_TRUE(contains(refusal(), "NVIDIA") && !contains(refusal(), "HIP")) << refusal();
  const Variable forced("RECURRA_GPU_RUNTIME", "hip");
  EXPECT_TRUE(refusal().starts_with("HIP")) << refusal();
}

TEST_F(Vendors, AnUnknownNameIsRefused) {
  const Variable forced("RECURRA_GPU_RUNTIME", "rocm");
  EXPECT_EQ(refusal(), "RECURRA_GPU_RUNTIME is 'rocm'; it must be cuda or hip");
}

}  // namespace
}  // namespace recurra::gpu
