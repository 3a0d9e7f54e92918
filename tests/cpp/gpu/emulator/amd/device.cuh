// The real src/backends/gpu/vendor/hip/device.cuh, over the emulator's versions of HIP's built-ins.
#pragma once

#include "gpu/emulator/entry.cuh"
#include "gpu/emulator/numbers.hpp"

namespace pretend {

using recurra::gpu::emulator::current;
using recurra::gpu::emulator::from_float16;
using recurra::gpu::emulator::to_float16;

struct Position {
  unsigned x, y;
};

inline void* block_scratch() { return current->position.scratch; }

}  // namespace pretend

#define threadIdx (::pretend::Position{static_cast<unsigned>(::pretend::current->position.thread), 0})
#define blockIdx \
  (::pretend::Position{::pretend::current->position.block, static_cast<unsigned>(::pretend::current->position.plane)})
#define gridDim (::pretend::Position{::pretend::current->position.blocks, 0})
#define __syncthreads ::pretend::current->sync_block
#define __forceinline__ inline

// This turns the declaration of the array into that of a function that returns it.
#define __shared__
#define dynamic_shared (*emulated_shared())

#define exp2f __builtin_exp2f
#define fabsf __builtin_fabsf
#define tanhf __builtin_tanhf

#define __hip_atomic_store(to, word, ...) (*(to) = (word), ::pretend::current->note_post())
#define __hip_atomic_load(from, ...) (*(from))
#define __builtin_amdgcn_s_sleep(...) ::pretend::current->pause()

#include "gpu/hip/amd_builtins.cuh"
// Last, since all the above are for it.
#include "backends/gpu/vendor/hip/device.cuh"

#undef RECURRA_KERNEL
#define RECURRA_KERNEL RECURRA_EMULATED_KERNEL

namespace recurra::gpu {
Words4 (*emulated_shared())[] { return reinterpret_cast<Words4(*)[]>(emulator::current->position.shared); }
}  // namespace recurra::gpu
