#include "backends/cpu/simd/avx2.hpp"
#include "backends/cpu/simd/product.hpp"

namespace recurra::cpu {
namespace {

// Bytes are widened to 16 bits first, since the instruction that multiplies them as they are saturates.
struct TwoShorts {
  using Term = std::int16_t;
  static constexpr float lowest = 0;

  template <class V>
  static V load(const void* from) {
    return __builtin_bit_cast(V, _mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(from))));
  }
  template <class V>
  static V add(V sum, V left, V weights) {
    return sum + __builtin_bit_cast(
                     V, _mm256_madd_epi16(__builtin_bit_cast(__m256i, left), __builtin_bit_cast(__m256i, weights)));
  }
};

}  // namespace

constinit const Multipliers kAvx2Narrow = simd::narrow_multipliers<Avx2, TwoShorts>();

}  // namespace recurra::cpu
