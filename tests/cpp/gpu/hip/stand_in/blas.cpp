// rocBLAS, on cuBLAS, whose products take the same arguments in the same order.
#include <cublas_v2.h>

#include <atomic>
#include <map>
#include <utility>

#include "backends/gpu/vendor/cuda/loader.hpp"
#include "gpu/hip/stand_in/stand_in.hpp"

#define CUBLAS(name) RECURRA_FROM(cublas(), name)

namespace recurra::gpu::hip {
namespace {

constexpr Status kNotImplemented = 2;
constexpr Status kInvalidSize = 4;
constexpr Status kInternalError = 6;
constexpr Status kInvalidValue = 11;

void* cublas() {
  static void* const library = cuda::open_library({"libcublas", "cublas", "nvidia-cublas"}, {13, 12});
  return library;
}

std::atomic<int> alternative_products = 0;

struct State {
  cublasHandle_t handle = nullptr;
  bool atomics = true;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

State& state_of(Handle handle) { return *static_cast<State*>(handle); }
Status status_of(cublasStatus_t status) { return status == CUBLAS_STATUS_SUCCESS ? kSuccess : kInternalError; }

cublasOperation_t operation_of(int operation) { return operation == 112 ? CUBLAS_OP_T : CUBLAS_OP_N; }

cudaDataType type_of(int type) {
  static const std::map<int, cudaDataType> types = {
      {150, CUDA_R_16F}, {151, CUDA_R_32F}, {152, CUDA_R_64F}, {168, CUDA_R_16BF}};
  return types.at(type);
}

// The overload of C++ would otherwise make the name ambiguous.
using BatchedProduct = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                          const void*, const void*, cudaDataType, int, long long, const void*,
                                          cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                                          long long, int, cublasComputeType_t, cublasGemmAlgo_t);

}  // namespace

// For tests: how many have asked for the form that flushes no float16 on an MI200.
RECURRA_EXPORT int stand_in_alternative_products() { return alternative_products; }

RECURRA_EXPORT const char* rocblas_status_to_string(Status /*status*/) { return "the stand-in refused"; }

RECURRA_EXPORT Status rocblas_create_handle(Handle* handle) {
  auto* state = new State;
  *handle = state;
  if (CUBLAS(cublasCreate)(&state->handle) != CUBLAS_STATUS_SUCCESS) return kInternalError;
  return status_of(CUBLAS(cublasSetMathMode)(state->handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

RECURRA_EXPORT Status rocblas_set_atomics_mode(Handle handle, int mode) {
  state_of(handle).atomics = mode != 0;
  return kSuccess;
}

RECURRA_EXPORT Status rocblas_set_stream(Handle handle, Handle stream) {
  return status_of(CUBLAS(cublasSetStream)(state_of(handle).handle, static_cast<cudaStream_t>(stream)));
}

RECURRA_EXPORT Status rocblas_set_workspace(Handle handle, void* memory, std::size_t bytes) {
  state_of(handle).workspace = memory;
  state_of(handle).workspace_bytes = bytes;
  return kSuccess;
}

RECURRA_EXPORT Status rocblas_gemm_strided_batched_ex(Handle handle, int a_operation, int b_operation, int m, int n,
                                                      int k, const void* alpha, const void* a, int a_type, int lda,
                                                      std::int64_t a_stride, const void* b, int b_type, int ldb,
                                                      std::int64_t b_stride, const void* beta, const void* c,
                                                      int c_type, int ldc, std::int64_t c_stride, void* d, int d_type,
                                                      int ldd, std::int64_t d_stride, int count, int compute_type,
                                                      int algorithm, int solution, std::uint32_t flags) {
  State& state = state_of(handle);
  // rocBLAS would go on, with results that do not repeat, or with memory of its own.
  if (state.atomics || state.workspace == nullptr || state.workspace_bytes == 0) return kInvalidValue;
  if (lda < (a_operation == 111 ? m : k) || ldb < (b_operation == 111 ? k : n) || ldc < m) return kInvalidSize;
  if (a_type != b_type || c != d || c_type != d_type || ldc != ldd || c_stride != d_stride || algorithm != 0 ||
      solution != 0 || (flags != 0 && (flags != 4 || a_type != 150))) {
    return kNotImplemented;
  }
  alternative_products += flags == 4 ? 1 : 0;
  // Each call must bring its own.
  void* const workspace = std::exchange(state.workspace, nullptr);
  if (CUBLAS(cublasSetWorkspace)(state.handle, workspace, state.workspace_bytes) != CUBLAS_STATUS_SUCCESS)
    return kInvalidValue;
  static const auto multiply = reinterpret_cast<BatchedProduct>(find_symbol(cublas(), "cublasGemmStridedBatchedEx"));
  return status_of(multiply(state.handle, operation_of(a_operation), operation_of(b_operation), m, n, k, alpha, a,
                            type_of(a_type), lda, a_stride, b, type_of(b_type), ldb, b_stride, beta, d, type_of(d_type),
                            ldd, d_stride, count, compute_type == 152 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                            CUBLAS_GEMM_DEFAULT));
}

RECURRA_EXPORT Status rocblas_gemm_ex(Handle handle, int a_operation, int b_operation, int m, int n, int k,
                                      const void* alpha, const void* a, int a_type, int lda, const void* b, int b_type,
                                      int ldb, const void* beta, const void* c, int c_type, int ldc, void* d,
                                      int d_type, int ldd, int compute_type, int algorithm, int solution,
                                      std::uint32_t flags) {
  return rocblas_gemm_strided_batched_ex(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b, b_type,
                                         ldb, 0, beta, c, c_type, ldc, 0, d, d_type, ldd, 0, 1, compute_type, algorithm,
                                         solution, flags);
}

RECURRA_ROCBLAS_FUNCTIONS(RECURRA_SAME_TYPE)

}  // namespace recurra::gpu::hip
