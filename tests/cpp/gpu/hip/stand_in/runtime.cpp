// HIP's runtime. Its statuses have the CUDA driver's numbers.
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "gpu/hip/stand_in/stand_in.hpp"

namespace recurra::gpu::hip {
namespace {

constexpr int kSharedBytes = 64 << 10;

const char* architecture() { return setting("RECURRA_STAND_IN", "gfx942"); }

CUresult select(int device) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::scoped_lock lock(mutex);
  CUcontext& context = contexts[device];
  const CUresult status = context == nullptr ? CU(cuDevicePrimaryCtxRetain)(&context, device) : CUDA_SUCCESS;
  return status == CUDA_SUCCESS ? CU(cuCtxSetCurrent)(context) : status;
}

CUfunction function_of(Handle handle) { return static_cast<CUfunction>(handle); }
CUstream stream_of(Handle handle) { return static_cast<CUstream>(handle); }

}  // namespace

RECURRA_EXPORT Status hipRuntimeGetVersion(int* version) {
  *version = std::stoi(setting("RECURRA_STAND_IN_VERSION", "70100000"));
  return kSuccess;
}

RECURRA_EXPORT const char* hipGetErrorString(Status status) {
  const char* cause = nullptr;
  CU(cuGetErrorString)(static_cast<CUresult>(status), &cause);
  return cause;
}

RECURRA_EXPORT Status hipGetLastError() { return kSuccess; }
RECURRA_EXPORT Status hipGetDeviceCount(int* count) { return CU(cuDeviceGetCount)(count); }
RECURRA_EXPORT Status hipSetDevice(int device) { return select(device); }

// A thread starts on the first device.
RECURRA_EXPORT Status hipGetDevice(int* device) {
  if (CU(cuCtxGetDevice)(device) == CUDA_SUCCESS) return kSuccess;
  *device = 0;
  return select(0);
}

RECURRA_EXPORT Status hipDeviceGetAttribute(int* value, int which, int device) {
  static const std::map<int, CUdevice_attribute> real = {
      {kDeviceClock, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
      {kDeviceCooperativeLaunch, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH},
      {kDeviceCacheBytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {kDeviceMemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
      {kDeviceMemoryClock, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
      {kDeviceMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT}};
  if (real.contains(which)) return CU(cuDeviceGetAttribute)(value, real.at(which), device);
  if (which != kDeviceSharedBytes && which != kDeviceWaveLanes) return CUDA_ERROR_INVALID_VALUE;
  *value =
      which == kDeviceSharedBytes ? kSharedBytes : (std::string_view(architecture()).starts_with("gfx9") ? 64 : 32);
  return kSuccess;
}

RECURRA_EXPORT Status hipGetDevicePropertiesR0600(Description* description, int device) {
  *description = {};
  std::strncpy(description->architecture.data(), architecture(), description->architecture.size() - 1);
  return CU(cuDeviceGetName)(description->name.data(), description->name.size() - 1, device);
}

RECURRA_EXPORT Status hipThreadExchangeStreamCaptureMode(int* mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(*mode);
  const Status status = CU(cuThreadExchangeStreamCaptureMode)(&exchanged);
  *mode = exchanged;
  return status;
}

RECURRA_EXPORT Status hipStreamIsCapturing(Handle stream, int* state) {
  *state = is_capturing(stream) ? 1 : kNotCapturing;
  return kSuccess;
}

RECURRA_EXPORT Status hipModuleLoadData(Handle* module, const void* code) {
  return CU(cuModuleLoadData)(reinterpret_cast<CUmodule*>(module), code);
}
RECURRA_EXPORT Status hipModuleUnload(Handle module) { return CU(cuModuleUnload)(static_cast<CUmodule>(module)); }

// HIP gives every kernel all of the shared memory, unasked.
RECURRA_EXPORT Status hipModuleGetFunction(Handle* function, Handle module, const char* name) {
  const Status status =
      CU(cuModuleGetFunction)(reinterpret_cast<CUfunction*>(function), static_cast<CUmodule>(module), name);
  if (status != kSuccess) return status;
  return CU(cuFuncSetAttribute)(function_of(*function), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kSharedBytes);
}

RECURRA_EXPORT Status hipFuncGetAttribute(int* value, int which, Handle function) {
  // HIP numbers these as CUDA does.
  return CU(cuFuncGetAttribute)(value, static_cast<CUfunction_attribute>(which), function_of(function));
}

RECURRA_EXPORT Status hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle function, int threads,
                                                                         std::size_t shared_bytes) {
  return CU(cuOccupancyMaxActiveBlocksPerMultiprocessor)(blocks, function_of(function), threads, shared_bytes);
}

RECURRA_EXPORT Status hipModuleLaunchKernel(Handle function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                                            unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                            Handle stream, void** parameters, void** extra) {
  if (!std::in_range<unsigned>(std::uint64_t{x} * threads_x)) return CUDA_ERROR_INVALID_VALUE;
  return CU(cuLaunchKernel)(function_of(function), x, y, z, threads_x, threads_y, threads_z, shared_bytes,
                            stream_of(stream), parameters, extra);
}

// Older versions report success on a stream that is being captured, and record nothing.
RECURRA_EXPORT Status hipModuleLaunchCooperativeKernel(Handle function, unsigned x, unsigned y, unsigned z,
                                                       unsigned threads_x, unsigned threads_y, unsigned threads_z,
                                                       unsigned shared_bytes, Handle stream, void** parameters) {
  int version = 0;
  hipRuntimeGetVersion(&version);
  if (version < 70'100'000 && is_capturing(stream)) return kSuccess;
  return CU(cuLaunchCooperativeKernel)(function_of(function), x, y, z, threads_x, threads_y, threads_z, shared_bytes,
                                       stream_of(stream), parameters);
}

RECURRA_EXPORT Status hipMemsetAsync(void* memory, int value, std::size_t bytes, Handle stream) {
  return CU(cuMemsetD8Async)(reinterpret_cast<CUdeviceptr>(memory), value, bytes, stream_of(stream));
}

RECURRA_HIP_FUNCTIONS(RECURRA_SAME_TYPE)

}  // namespace recurra::gpu::hip
