// Large GEMMs in true float32 run on the tensor cores, in a kernel of our own, where that beats the library's FMAs.
#pragma once

#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

// Operations a cycle for one SM, or zero if the library is faster on this device.
double float32_gemm_rate(const DeviceProperties& device);

bool suits_float32_gemm(const GemmShape& shape, const DeviceProperties& device);

KernelSource float32_gemm_source(bool a_transposed, bool b_transposed);

// For a shape that suits it. The library takes a call whose matrices do not start on 16 bytes.
std::shared_ptr<const Gemm> plan_float32_gemm(Runtime& runtime, const GemmShape& shape);

}  // namespace recurra::gpu
