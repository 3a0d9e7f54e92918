#include "backends/gpu/vendor/cuda/loader.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <fstream>

#include "backends/gpu/vendor/cuda/runtime.hpp"
#include "gpu/helpers.hpp"
#include "gpu/scratch.hpp"

namespace recurra::gpu::cuda {
namespace {

namespace fs = std::filesystem;

const ToolkitLibrary kPretend = {"libpretend", "pretend", "nvidia-pretend"};

// The process has loaded a library of some package in site/, as it would PyTorch's.
class Loader : public testing::Test {
 protected:
  void SetUp() override {
    keep(dlopen(install("site/torch/lib/libtorch.so", RECURRA_PLAIN_LIBRARY).c_str(), RTLD_NOW));
  }
  void TearDown() override {
    for (void* library : opened_) dlclose(library);
  }

  fs::path install(const std::string& name, const char* library = RECURRA_PRETEND_LIBRARY) {
    fs::path file = scratch_.file(name);
    fs::create_directories(file.parent_path());
    fs::copy_file(library, file);
    return file;
  }
  void* keep(void* library) { return opened_.emplace_back(library); }
  fs::path found(const std::vector<int>& majors = {13, 12}) { return file_of(keep(open_library(kPretend, majors))); }

  Scratch scratch_;
  Variable home_{"CUDA_HOME", scratch_.file("toolkit").c_str()};
  std::vector<void*> opened_;
};

TEST_F(Loader, FindsTheToolkitsCopy) {
  const fs::path toolkit = install("toolkit/lib64/libpretend.so.13");
  EXPECT_EQ(found(), toolkit);
}

TEST_F(Loader, PrefersAWheelsCopy) {
  install("toolkit/lib64/libpretend.so.13");
  const fs::path wheel = install("site/nvidia/cu13/lib/libpretend.so.13");
  EXPECT_EQ(found(), wheel);
}

TEST_F(Loader, PrefersACopyThatIsLoaded) {
  install("site/nvidia/cu13/lib/libpretend.so.13");
  const fs::path loaded = install("elsewhere/libpretend.so.13");
  keep(dlopen(loaded.c_str(), RTLD_NOW));
  EXPECT_EQ(found(), loaded);
}

TEST_F(Loader, TakesOnlyAVersionThatTheDriverCanRun) {
  install("site/nvidia/cu13/lib/libpretend.so.13");
  const fs::path older = install("site/nvidia/pretend/lib/libpretend.so.12", RECURRA_PLAIN_LIBRARY);
  EXPECT_EQ(found({12}), older);
}

TEST_F(Loader, AMissingLibraryComesWithTheCure) {
  EXPECT_PRED2(contains, error_of([&] { found(); }), "`pip install nvidia-pretend`");
  EXPECT_PRED2(contains, error_of([&] { found({12}); }), "`pip install nvidia-pretend-cu12`");
}

TEST_F(Loader, ADamagedLibraryIsNamed) {
  const fs::path damaged = install("site/nvidia/cu13/lib/libpretend.so.13");
  std::ofstream(damaged) << "not a library";
  EXPECT_PRED2(contains, error_of([&] { found(); }), damaged.c_str());
}

TEST_F(Loader, AMissingFunctionIsNamed) {
  EXPECT_NE(find_symbol(opened_[0], "pretend_version"), nullptr);
  EXPECT_PRED2(contains, error_of([&] { find_symbol(opened_[0], "absent"); }), "libtorch.so has no function absent");
}

TEST_F(Loader, AMissingDriverComesWithTheCure) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_PRED2(contains, error_of([] { open_device(0); }), "Install a driver for CUDA 12 or later");
}

}  // namespace
}  // namespace recurra::gpu::cuda
