#include "backends/cpu/simd/avx512.hpp"
#include "backends/cpu/simd/product.hpp"

namespace recurra::cpu {
namespace {

// Bytes are widened to 16 bits first, since the instruction that multiplies them as they are saturates.
struct TwoShorts {
  using Term = std::int16_t;
  static constexpr float lowest = 0;

  template <class V>
  static V load(const void* from) {
    return __builtin_bit_cast(V,
                              _mm512_maskz_cvtepi8_epi16(~0U, _mm256_loadu_si256(static_cast<const __m256i*>(from))));
  }
  template <class V>
  static V add(V sum, V left, V weights) {
    return sum + __builtin_bit_cast(
                     V, _mm512_madd_epi16(__builtin_bit_cast(__m512i, left), __builtin_bit_cast(__m512i, weights)));
  }
};

}  // namespace

constinit const Multipliers kAvx512Narrow = simd::narrow_multipliers<Avx512, TwoShorts>();

}  // namespace recurra::cpu
