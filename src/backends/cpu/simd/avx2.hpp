#pragma once

#include <immintrin.h>

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu {
namespace {

struct Avx2 {
  static constexpr int bytes = 32;
  static constexpr int accumulators = 12;

  static __m256i mask(Index size) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(size)),
                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
  }
  template <class V>
  static V load_part(const void* from, Index size) {
    return __builtin_bit_cast(V, _mm256_maskload_ps(static_cast<const float*>(from), mask(size)));
  }
  template <class V>
  static void store_part(V value, Index size, void* to) {
    _mm256_maskstore_ps(static_cast<float*>(to), mask(size), __builtin_bit_cast(__m256, value));
  }
  static __m256 greater(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
  static __m256 load_halves(const void* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  static __m256i load_shorts(const void* from) {
    return _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
};

}  // namespace
}  // namespace recurra::cpu
