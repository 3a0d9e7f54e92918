#include "backends/cpu/processor.hpp"
#include "backends/cpu/simd/pairs.hpp"

namespace recurra::cpu {
namespace {

using S = simd::Simd<Avx512, float>;

struct PairDot : simd::RealDot<S> {
  static constexpr Index group = 2;

  [[gnu::always_inline]] static Sum spread(const float* row, Index k) {
    return __builtin_bit_cast(Sum, S::spread_word(row + k));
  }
  [[gnu::always_inline]] static Sum add(Sum sum, Sum left, Sum weights) {
    return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, left), __builtin_bit_cast(__m512bh, weights));
  }
};

constexpr auto kMultiply = &simd::PackedProduct<S, PairDot>::multiply;

}  // namespace

constinit const Extension kAvx512Bf16 = {
    "bf16", &kAvx512, &has_fast_avx512_bf16, {.bfloat16 = simd::Pairs<S>::multiplier(2, kMultiply, kMultiply)}};

}  // namespace recurra::cpu
