#include "gpu/vendor.hpp"

#include <dlfcn.h>

#include <cstring>

#include "backends/gpu/vendor/cuda/compiler.hpp"
#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "backends/gpu/vendor/cuda/loader.hpp"
#include "backends/gpu/vendor/cuda/runtime.hpp"
#include "backends/gpu/vendor/hip/runtime.hpp"
#include "gpu/emulator/emulator.hpp"
#include "probes_text.hpp"

namespace recurra::gpu {

void* driver_function(const char* name) { return find_symbol(dlopen("libcuda.so.1", RTLD_LAZY), name); }
void check_driver(int status, const char* name) { cuda::driver().check(status, name); }

std::unique_ptr<Compiler> make_probe_compiler() {
  std::vector<DeviceHeader> headers = device_headers("cuda");
  headers.push_back({probe("").header, kProbesText});
  return cuda::make_compiler(headers);
}

void VendorTest::open(bool real) {
  real_ = real;
  if (real) {
    if (const std::string missing = error_of(cuda::driver); !missing.empty()) GTEST_SKIP() << missing;
  }
  const char* forced = std::getenv("RECURRA_GPU_RUNTIME");
  const auto open_gpu = forced != nullptr && std::string_view(forced) == "hip" ? hip::open_device : cuda::open_device;
  Runtime& runtime = real ? open_gpu(0) : open_runtime(emulator::kHopper);
  runtime.enter();
  runtime_ = &runtime;
}

void VendorTest::TearDown() {
  if (runtime_ == nullptr) return;
  for (void* memory : allocations_) {
    real_ ? call_driver("cuMemFree_v2", memory) : ::operator delete (memory, std::align_val_t{256});
  }
  kernels_.clear();
  runtime_->leave();
}

const Kernel& VendorTest::kernel(const std::string& type) {
  const KernelSource source = probe(type);
  const std::string& architecture = runtime_->properties().architecture;
  const Compiler::Result compiled =
      real_ ? make_probe_compiler()->compile(source, architecture) : runtime_->compiler().compile(source, architecture);
  return *kernels_.emplace_back(runtime_->load(compiled.binary, source.name));
}

void* VendorTest::allocate(Index bytes) {
  void* memory = nullptr;
  if (real_) {
    call_driver("cuMemAlloc_v2", &memory, bytes);
  } else {
    memory = ::operator new (bytes, std::align_val_t{256});
  }
  return allocations_.emplace_back(memory);
}

void VendorTest::upload(void* to, const void* from, Index bytes) const {
  if (real_) {
    call_driver("cuMemcpyHtoD_v2", to, from, bytes);
    call_driver("cuCtxSynchronize");
  } else {
    std::memcpy(to, from, bytes);
  }
}

void VendorTest::download(void* to, const void* from, Index bytes) const {
  if (real_) {
    call_driver("cuCtxSynchronize");
    call_driver("cuMemcpyDtoH_v2", to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace recurra::gpu
