// No one package at hand has all of ROCm's headers, so each part is skipped without its own.
#include "backends/gpu/vendor/hip/declarations.hpp"

#include "backends/gpu/jit/text_compiler.hpp"
#include "backends/gpu/vendor/hip/libraries.hpp"
#include "gpu/helpers.hpp"
#include "gpu/hip/rocm.hpp"
#include "support/declarations.hpp"

#define __HIP_PLATFORM_AMD__  // NOLINT(bugprone-reserved-identifier)

#if __has_include(<hip/hip_deprecated.h>)  // which came with version 6
#include <hip/hip_runtime_api.h>

RECURRA_OURS(hipModule_t, Handle)
RECURRA_OURS(hipFunction_t, Handle)
RECURRA_OURS(hipStream_t, Handle)
RECURRA_OURS(hipDeviceProp_t, gpu::hip::Description)

namespace recurra::gpu::hip {

TEST(HipDeclarations, MatchTheRuntimesHeader) {
  RECURRA_HIP_FUNCTIONS(RECURRA_CHECK_FUNCTION)
  RECURRA_CHECK(kSuccess, hipSuccess);
  RECURRA_CHECK(kOutOfMemory, hipErrorOutOfMemory);
  RECURRA_CHECK(kDeviceClock, hipDeviceAttributeClockRate);
  RECURRA_CHECK(kDeviceCooperativeLaunch, hipDeviceAttributeCooperativeLaunch);
  RECURRA_CHECK(kDeviceCacheBytes, hipDeviceAttributeL2CacheSize);
  RECURRA_CHECK(kDeviceMemoryBusBits, hipDeviceAttributeMemoryBusWidth);
  RECURRA_CHECK(kDeviceMemoryClock, hipDeviceAttributeMemoryClockRate);
  RECURRA_CHECK(kDeviceMultiprocessors, hipDeviceAttributeMultiprocessorCount);
  RECURRA_CHECK(kDeviceSharedBytes, hipDeviceAttributeMaxSharedMemoryPerBlock);
  RECURRA_CHECK(kDeviceWaveLanes, hipDeviceAttributeWarpSize);
  RECURRA_CHECK(kFunctionLocalBytes, HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  RECURRA_CHECK(kFunctionRegisters, HIP_FUNC_ATTRIBUTE_NUM_REGS);
  RECURRA_CHECK(kFunctionMaxThreads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  RECURRA_CHECK(kNotCapturing, hipStreamCaptureStatusNone);
  RECURRA_CHECK(RelaxedCapture::kRelaxed, hipStreamCaptureModeRelaxed);
  RECURRA_CHECK(HIP_VERSION >= kFirstToCaptureGrids, HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR >= 701);
  RECURRA_CHECK(sizeof(Description), sizeof(hipDeviceProp_t));
  RECURRA_CHECK(alignof(Description), alignof(hipDeviceProp_t));
  RECURRA_CHECK(offsetof(Description, name), offsetof(hipDeviceProp_t, name));
  RECURRA_CHECK(offsetof(Description, architecture), offsetof(hipDeviceProp_t, gcnArchName));
}

}  // namespace recurra::gpu::hip
#else
TEST(HipDeclarations, MatchTheRuntimesHeader) { RECURRA_NEED_ROCM("needs the headers of HIP 6 or later"); }
#endif

#if __has_include(<hip/hiprtc.h>)
#include <hip/hiprtc.h>

RECURRA_OURS(hiprtcProgram, Handle)
RECURRA_OURS(const char**, const char* const*)  // which version 7 says itself

namespace recurra::gpu::hip {

TEST(HipDeclarations, MatchTheCompilersHeader) {
  RECURRA_HIPRTC_FUNCTIONS(RECURRA_CHECK_FUNCTION)
  RECURRA_CHECK(kSuccess, HIPRTC_SUCCESS);
  RECURRA_CHECK(kCompilerOutOfMemory, HIPRTC_ERROR_OUT_OF_MEMORY);
  RECURRA_CHECK(kCompilerInvalidOption, HIPRTC_ERROR_INVALID_OPTION);
}

}  // namespace recurra::gpu::hip
#else
TEST(HipDeclarations, MatchTheCompilersHeader) { RECURRA_NEED_ROCM("needs hipRTC's header"); }
#endif

#if __has_include(<rocblas/rocblas.h>)
#include <rocblas/rocblas.h>

RECURRA_OURS(rocblas_handle, Handle)

namespace recurra::gpu::hip {

TEST(HipDeclarations, MatchRocblassHeader) {
  RECURRA_ROCBLAS_FUNCTIONS(RECURRA_CHECK_FUNCTION)
  RECURRA_CHECK(kSuccess, rocblas_status_success);
  RECURRA_CHECK(kBlasMemoryError, rocblas_status_memory_error);
  RECURRA_CHECK(kAsItLies, rocblas_operation_none);
  RECURRA_CHECK(kTransposed, rocblas_operation_transpose);
  RECURRA_CHECK(kFloat16, rocblas_datatype_f16_r);
  RECURRA_CHECK(kFloat32, rocblas_datatype_f32_r);
  RECURRA_CHECK(kFloat64, rocblas_datatype_f64_r);
  RECURRA_CHECK(kBFloat16, rocblas_datatype_bf16_r);
  RECURRA_CHECK(kFloat16AsBFloat16, rocblas_gemm_flags_fp16_alt_impl);
  RECURRA_CHECK(kNoAtomics, rocblas_atomics_not_allowed);
  RECURRA_CHECK(kStandardAlgorithm, rocblas_gemm_algo_standard);
}

}  // namespace recurra::gpu::hip
#else
TEST(HipDeclarations, MatchRocblassHeader) { GTEST_SKIP() << "needs rocBLAS's header, which comes only with ROCm"; }
#endif

namespace recurra::gpu::hip {

TEST(HipDeclarations, TheRealLibrariesHaveEveryFunction) {
  RECURRA_NEED_ROCM(error_of(hiprtc));
  EXPECT_GE(driver().version, 60'000'000);
}

}  // namespace recurra::gpu::hip
