// Copies from global to shared memory, for the warps that move rows on NVIDIA's GPUs.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

// The widest unit of a copy that divides so many bytes.
template <int kBytes>
using VectorFor = Either<kBytes % 16 == 0, Words4, Either<kBytes % 4 == 0, unsigned, unsigned short>>;

// What does not exist becomes zeros. All but the narrowest have landed only once they are committed and awaited.
RECURRA_INLINE void start_copy(Words4* shared, const Words4* global, bool exists) {
  copy_16_bytes(shared, global, exists);
}
RECURRA_INLINE void start_copy(unsigned* shared, const unsigned* global, bool exists) {
  copy_bytes(shared, global, exists ? 4 : 0);
}
RECURRA_INLINE void start_copy(unsigned short* shared, const unsigned short* global, bool exists) {
  *shared = exists ? *global : 0;
}

}  // namespace recurra::gpu
