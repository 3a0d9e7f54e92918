// A stand-in for HIP, hipRTC and rocBLAS that forwards to the CUDA driver, NVRTC and cuBLAS, so that the HIP host code
// and the portable kernels run on an NVIDIA GPU. It also refuses what AMD's libraries would refuse or get wrong.
//
// RECURRA_STAND_IN is the architecture that it reports, by default gfx942. RECURRA_STAND_IN_VERSION is that of HIP.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>

#include "backends/gpu/vendor/hip/declarations.hpp"

#define RECURRA_EXPORT extern "C" [[gnu::visibility("default")]]

// A function of one of NVIDIA's libraries, by the name and the type that its header gives it.
#define RECURRA_NAME(name) #name
#define RECURRA_FROM(library, name)                                                                             \
  ([] {                                                                                                         \
    static const auto function = reinterpret_cast<decltype(&(name))>(find_symbol(library, RECURRA_NAME(name))); \
    return function;                                                                                            \
  }())
#define CU(name) RECURRA_FROM(cuda_driver(), name)

// Each function has the type that the back end declares.
#define RECURRA_SAME_TYPE(name, ...) static_assert(std::is_same_v<decltype(name), __VA_ARGS__>);

namespace recurra::gpu::hip {

inline void* cuda_driver() {
  static void* const library = [] {
    void* opened = open_first({"libcuda.so.1"}, "the stand-in needs NVIDIA's driver", "Run it on an NVIDIA GPU");
    reinterpret_cast<decltype(&cuInit)>(find_symbol(opened, "cuInit"))(0);
    return opened;
  }();
  return library;
}

inline const char* setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

inline bool is_capturing(Handle stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CU(cuStreamIsCapturing)(static_cast<CUstream>(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace recurra::gpu::hip
