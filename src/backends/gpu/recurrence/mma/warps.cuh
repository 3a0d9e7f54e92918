// What the kernels for tensor cores have beside numbers.cuh. They need NVIDIA's instructions, and warps of 32 lanes.
#pragma once

#include "backends/gpu/recurrence/lanes.cuh"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::mma {

// What the tensor cores are fed. float16 has TF32's ten mantissa bits, and scales give it float32's range.
template <class T, bool kScaled>
using Operand = Either<kScaled, Half, T>;

}  // namespace recurra::gpu::mma
