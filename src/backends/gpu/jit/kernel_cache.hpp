#pragma once

#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

// Returns the kernels, in order, loaded on the runtime's device for the life of the process. Those in neither the
// memory cache nor the disk cache are compiled side by side. Thread-safe; call it between enter() and leave().
std::vector<const Kernel*> load_kernels(Runtime& runtime, std::span<const KernelSource> sources);

// Whether either cache has the kernel.
bool is_compiled(const Runtime& runtime, const KernelSource& source);

// Compiles the kernels side by side, in order, and loads none. A failure is left for load_kernels() to meet. Work that
// can be `stopped` is a guess, and its failures are forgotten.
void compile_kernels(const Runtime& runtime, std::span<const KernelSource> sources,
                     unsigned threads = std::thread::hardware_concurrency(),
                     const std::atomic<bool>* stopped = nullptr);

}  // namespace recurra::gpu
