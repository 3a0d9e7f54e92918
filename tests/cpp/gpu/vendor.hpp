// The emulator and a real GPU behind one interface, so that the same tests hold both to runtime.hpp.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <vector>

#include "backends/gpu/vendor/runtime.hpp"
#include "gpu/helpers.hpp"

namespace recurra::gpu {

// A function of CUDA's driver that only tests need. Throws if it fails.
void* driver_function(const char* name);
void check_driver(int status, const char* name);
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  check_driver(reinterpret_cast<int (*)(Arguments...)>(driver_function(name))(arguments...), name);
}

// NVRTC, with kernels/probes.cuh among its headers.
std::unique_ptr<Compiler> make_probe_compiler();

// Has entered the vendor's first device, or skipped the test if that is an NVIDIA GPU and there is none. With
// RECURRA_GPU_RUNTIME=hip, that GPU is behind the stand-in for HIP, where only products can be tested.
class VendorTest : public testing::Test {
 protected:
  void open(bool real);
  void TearDown() override;

  const Kernel& kernel(const std::string& type);

  // Memory lasts until the test ends, and is aligned to 256 bytes.
  void* allocate(Index bytes);
  void upload(void* to, const void* from, Index bytes) const;
  // Waits for the device.
  void download(void* to, const void* from, Index bytes) const;

  template <class T>
  T* on_device(const std::vector<T>& values, Index skew = 0) {
    void* memory = advance(allocate(values.size() * sizeof(T) + skew), skew);
    upload(memory, values.data(), values.size() * sizeof(T));
    return static_cast<T*>(memory);
  }
  template <class T>
  std::vector<T> on_host(const T* memory, Index count) const {
    std::vector<T> values(count);
    download(values.data(), memory, count * sizeof(T));
    return values;
  }

  Runtime* runtime_ = nullptr;

 private:
  bool real_ = false;
  std::vector<void*> allocations_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

class EitherVendor : public VendorTest, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override { open(GetParam()); }
};

inline std::string vendor_name(const testing::TestParamInfo<bool>& real) { return real.param ? "Gpu" : "Emulator"; }

}  // namespace recurra::gpu
