#pragma once

#include <immintrin.h>

#include "backends/cpu/simd/vector.hpp"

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
  static __m512 load_halves(const void* from) {
    return _mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  static __m512i load_shorts(const void* from) {
    return _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
};

}  // namespace
}  // namespace recurra::cpu
