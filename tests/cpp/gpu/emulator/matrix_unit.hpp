#pragma once

namespace recurra::gpu::emulator {

// mma.m16n8k16 over the Fragments of 32 lanes.
void multiply_float16(void* const* lanes);
void multiply_bfloat16(void* const* lanes);

}  // namespace recurra::gpu::emulator
