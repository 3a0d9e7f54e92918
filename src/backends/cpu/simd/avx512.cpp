#include <immintrin.h>

#include "backends/cpu/simd/table.hpp"

namespace recurra::cpu {
namespace {

struct Avx512 {
  static constexpr int bytes = 64;
  static constexpr int accumulators = 24;

  static __mmask16 mask(Index size) { return static_cast<__mmask16>((1U << (size / 4)) - 1); }
  template <class V>
  static V load_part(const void* from, Index size) {
    return __builtin_bit_cast(V, _mm512_maskz_loadu_ps(mask(size), from));
  }
  template <class V>
  static void store_part(V value, Index size, void* to) {
    _mm512_mask_storeu_ps(to, mask(size), __builtin_bit_cast(__m512, value));
  }
  static __m512 greater(__m512 a, __m512 b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
};

}  // namespace

constinit const InstructionSet kAvx512 = simd::instruction_set<Avx512>("avx512");

}  // namespace recurra::cpu
