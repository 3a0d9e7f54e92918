// A thread's place among warps of 32 lanes, which only NVIDIA's GPUs are sure to have.
#pragma once

#include "device.cuh"

namespace recurra::gpu {

RECURRA_INLINE int lane_index() { return thread_index() % 32; }
// Passing through a shuffle tells the compiler that all lanes agree, so branches on it cost no divergence.
RECURRA_INLINE int warp_index() { return static_cast<int>(shuffle(thread_index() / 32, 0)); }

}  // namespace recurra::gpu
