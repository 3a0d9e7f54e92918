#include <dlfcn.h>

#include "api/through_c.hpp"

namespace recurra::test {
namespace {

// The first GPU, used as a program without PyTorch would: with its own memory and its own stream.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(void* driver) : driver_(driver) {}

  // The process keeps what this takes.
  [[nodiscard]] bool open() {
    constexpr unsigned kNonBlocking = 1;
    void* context = nullptr;
    if (driver_ == nullptr || status_of("cuInit", 0U) != 0) {
      return false;
    }
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxSetCurrent", context);
    call("cuStreamCreate", &stream_, kNonBlocking);
    return true;
  }

  [[nodiscard]] void* stream() const override { return stream_; }

  void* upload(const void* host, Index bytes) override {
    void* memory = nullptr;
    if (bytes > 0) {
      call("cuMemAlloc_v2", &memory, bytes);
      call("cuMemcpyHtoDAsync_v2", memory, host, bytes, stream_);
      call("cuStreamSynchronize", stream_);
    }
    return memory;
  }

  void download(void* host, const void* memory, Index bytes) override {
    call("cuMemcpyDtoHAsync_v2", host, memory, bytes, stream_);
    call("cuStreamSynchronize", stream_);
  }

 private:
  template <class... Arguments>
  int status_of(const char* name, Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name))(arguments...);
  }
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (const int status = status_of(name, arguments...); status != 0) {
      fail(ErrorKind::device, name, " returned ", status);
    }
  }

  void* driver_;
  void* stream_ = nullptr;
};

TEST(CApi, EveryOptionAgreesWithTheReferenceOnTheCpu) {
  Device host;
  for (const auto& [problem, batch] : every_option(DeviceKind::cpu)) {
    EXPECT_TRUE(agrees_through_c(host, problem, batch));
  }
}

TEST(CApi, EveryOptionAgreesWithTheReferenceOnCuda) {
  CudaDevice gpu(dlopen("libcuda.so.1", RTLD_LAZY));
  if (!gpu.open()) {
    GTEST_SKIP() << "no GPU";
  }
  for (const auto& [problem, batch] : every_option(DeviceKind::gpu)) {
    EXPECT_TRUE(agrees_through_c(gpu, problem, batch));
  }
}

}  // namespace
}  // namespace recurra::test
