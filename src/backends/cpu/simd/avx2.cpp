#include <immintrin.h>

#include "backends/cpu/simd/table.hpp"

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
};

}  // namespace

constinit const InstructionSet kAvx2 = simd::instruction_set<Avx2>("avx2");

}  // namespace recurra::cpu
