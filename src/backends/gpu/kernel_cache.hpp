#pragma once

#include <span>
#include <vector>

#include "backends/gpu/runtime.hpp"

namespace recurra::gpu {

// Returns the kernels, in order, loaded on the runtime's device for the life of the process. Those in neither the
// memory cache nor the disk cache are compiled side by side. Thread-safe; call it between enter() and leave().
std::vector<const Kernel*> load_kernels(Runtime& runtime, std::span<const KernelSource> sources);

}  // namespace recurra::gpu
