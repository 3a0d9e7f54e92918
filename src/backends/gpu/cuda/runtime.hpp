#pragma once

#include "backends/gpu/runtime.hpp"

namespace recurra::gpu::cuda {

// What open_runtime() returns in a build for CUDA. It has a name of its own so that a test can use two vendors.
Runtime& open_device(int device_index);

}  // namespace recurra::gpu::cuda
