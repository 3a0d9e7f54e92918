#include "backends/gpu/vendor/cuda/declarations.hpp"

#include <gtest/gtest.h>

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>) && __has_include(<cublasLt.h>)

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include "backends/gpu/jit/text_compiler.hpp"
#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "support/declarations.hpp"

RECURRA_OURS(CUcontext, Handle)
RECURRA_OURS(CUgreenCtx, Handle)
RECURRA_OURS(CUdevResource, gpu::cuda::DeviceResource)
RECURRA_OURS(CUmodule, Handle)
RECURRA_OURS(CUfunction, Handle)
RECURRA_OURS(CUstream, Handle)
RECURRA_OURS(CUdeviceptr, std::uintptr_t)
RECURRA_OURS(CUlaunchConfig, gpu::cuda::LaunchConfig)
RECURRA_OURS(nvrtcProgram, Handle)
RECURRA_OURS(cublasLtHandle_t, Handle)
RECURRA_OURS(cublasLtMatrixLayout_t, Handle)
RECURRA_OURS(cublasLtMatmulDesc_t, Handle)
RECURRA_OURS(cublasLtMatmulPreference_t, Handle)
RECURRA_OURS(cublasLtMatmulAlgo_t, gpu::cuda::Algorithm)
RECURRA_OURS(cublasLtMatmulHeuristicResult_t, gpu::cuda::Heuristic)

namespace recurra::gpu::cuda {
namespace {

TEST(Declarations, FunctionsMatchTheToolkit){
    RECURRA_DRIVER_FUNCTIONS(RECURRA_CHECK_FUNCTION) RECURRA_GREEN_FUNCTIONS(RECURRA_CHECK_FUNCTION)
        RECURRA_NVRTC_FUNCTIONS(RECURRA_CHECK_FUNCTION) RECURRA_BLAS_FUNCTIONS(RECURRA_CHECK_FUNCTION)}

TEST(Declarations, TheLibrariesHaveEveryFunction) {
  EXPECT_NO_THROW(nvrtc());
  EXPECT_NO_THROW(blas());
}

TEST(Declarations, ConstantsMatchTheToolkit) {
  RECURRA_CHECK(kSuccess, CUDA_SUCCESS);
  RECURRA_CHECK(kDriverInvalidValue, CUDA_ERROR_INVALID_VALUE);
  RECURRA_CHECK(kDriverOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  RECURRA_CHECK(kDriverLaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  RECURRA_CHECK(kDriverInvalidClusterSize, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  RECURRA_CHECK(kDeviceMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  RECURRA_CHECK(kDeviceMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  RECURRA_CHECK(kDeviceMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  RECURRA_CHECK(kDeviceSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  RECURRA_CHECK(kDeviceClusterLaunch, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  RECURRA_CHECK(kDeviceCooperativeLaunch, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
  RECURRA_CHECK(kDeviceClock, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  RECURRA_CHECK(kDeviceMemoryClock, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  RECURRA_CHECK(kDeviceCacheBytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  RECURRA_CHECK(kDeviceMemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  RECURRA_CHECK(kLaunchCooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  RECURRA_CHECK(kDeviceFloat64Slowness, CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO);
  RECURRA_CHECK(kResourceOfSms, CU_DEV_RESOURCE_TYPE_SM);
  RECURRA_CHECK(sizeof(DeviceResource), sizeof(CUdevResource));
  RECURRA_CHECK(offsetof(DeviceResource, multiprocessors), offsetof(CUdevResource, sm.smCount));
  RECURRA_CHECK(kFunctionLocalBytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  RECURRA_CHECK(kFunctionRegisters, CU_FUNC_ATTRIBUTE_NUM_REGS);
  RECURRA_CHECK(kFunctionMaxThreads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  RECURRA_CHECK(kFunctionStaticSharedBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  RECURRA_CHECK(kFunctionMaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  RECURRA_CHECK(kFunctionNonPortableClusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  RECURRA_CHECK(RelaxedCapture::kRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  RECURRA_CHECK(kLaunchClusterDimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);

  RECURRA_CHECK(kSuccess, NVRTC_SUCCESS);
  RECURRA_CHECK(kCompilerOutOfMemory, NVRTC_ERROR_OUT_OF_MEMORY);
  RECURRA_CHECK(kCompilerInvalidOption, NVRTC_ERROR_INVALID_OPTION);

  RECURRA_CHECK(kSuccess, CUBLAS_STATUS_SUCCESS);
  RECURRA_CHECK(kBlasAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED);
  RECURRA_CHECK(kBlasNotSupported, CUBLAS_STATUS_NOT_SUPPORTED);
  RECURRA_CHECK(kFloat32, CUDA_R_32F);
  RECURRA_CHECK(kFloat64, CUDA_R_64F);
  RECURRA_CHECK(kFloat16, CUDA_R_16F);
  RECURRA_CHECK(kBFloat16, CUDA_R_16BF);
  RECURRA_CHECK(kCompute32, CUBLAS_COMPUTE_32F);
  RECURRA_CHECK(kCompute64, CUBLAS_COMPUTE_64F);
  RECURRA_CHECK(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32);
  RECURRA_CHECK(kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA);
  RECURRA_CHECK(kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB);
  RECURRA_CHECK(kAsItLies, CUBLAS_OP_N);
  RECURRA_CHECK(kTransposed, CUBLAS_OP_T);
  RECURRA_CHECK(kPreferWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  RECURRA_CHECK(kPreferReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  RECURRA_CHECK(kPreferAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  RECURRA_CHECK(kPreferAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  RECURRA_CHECK(kPreferAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  RECURRA_CHECK(kPreferAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  RECURRA_CHECK(kLayoutCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  RECURRA_CHECK(kLayoutStep, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  RECURRA_CHECK(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

TEST(Declarations, StructuresMatchTheToolkit) {
  RECURRA_CHECK(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  RECURRA_CHECK(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value.clusterDim.x));
  RECURRA_CHECK(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  RECURRA_CHECK(offsetof(LaunchConfig, grid), offsetof(CUlaunchConfig, gridDimX));
  RECURRA_CHECK(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  RECURRA_CHECK(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  RECURRA_CHECK(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  RECURRA_CHECK(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  RECURRA_CHECK(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  RECURRA_CHECK(sizeof(Algorithm), sizeof(cublasLtMatmulAlgo_t));
  RECURRA_CHECK(sizeof(Heuristic), sizeof(cublasLtMatmulHeuristicResult_t));
  RECURRA_CHECK(offsetof(Heuristic, workspace_bytes), offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
  RECURRA_CHECK(offsetof(Heuristic, state), offsetof(cublasLtMatmulHeuristicResult_t, state));
}

}  // namespace
}  // namespace recurra::gpu::cuda

#else

TEST(Declarations, MatchTheToolkit) { GTEST_SKIP() << "needs the CUDA toolkit's headers"; }

#endif
