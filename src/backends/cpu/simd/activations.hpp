#pragma once

#include <limits>

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu::simd {

// The cells' Math. Both functions start from exp(-|x|), which cannot overflow, and subtract from 1 last: so they keep
// their relative accuracy near 0 and are rounded only once near 1, where a forget gate's error compounds.
template <class S>
class Activations {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Bits = typename S::Bits;

 public:
  [[gnu::always_inline]] static Vector sigmoid(Vector x) {
    const auto [scale, excess] = exponential(S::from_bits(S::bits(x) | sign()));
    const Vector e = scale * (1 + excess);
    const Vector tail = e / (1 + e);
    return x > 0 ? 1 - tail : tail;
  }

  [[gnu::always_inline]] static Vector tanh(Vector x) {
    const Vector negative = S::from_bits(S::bits(x) | sign());
    const auto [scale, excess] = exponential(negative + negative);
    const Vector e = scale * (1 + excess);
    const auto far = negative < Real{-0.55F};
    const Vector ratio = (far ? e + e : (1 - scale) - scale * excess) / (1 + e);
    return S::from_bits(S::bits(far ? 1 - ratio : ratio) | (S::bits(x) & sign()));
  }

  [[gnu::always_inline]] static auto sign_bit(Vector x) { return __builtin_bit_cast(typename S::Signed, x) < 0; }

 private:
  static constexpr bool single = sizeof(Real) == 4;
  static constexpr int mantissa_bits = std::numeric_limits<Real>::digits - 1;
  static constexpr int exponent_bias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr int taylor_degree = single ? 7 : 13;

  [[gnu::always_inline]] static Bits sign() { return S::bits(S::splat(-Real{0})); }

  // exp(x) = scale * (1 + excess), where scale is a power of two.
  struct Exponential {
    Vector scale, excess;
  };

  // For x <= 0 or NaN.
  [[gnu::always_inline]] static Exponential exponential(Vector x) {
    constexpr Real lowest = single ? -88 : -709;  // its scale has an exponent field of zero, and so is zero
    constexpr Real log2_e = 1.4426950408889634074;
    constexpr Real ln2_high = single ? 0.693359375 : 0.693147180369123816490;
    constexpr Real ln2_low = single ? -2.12194440054690583e-4 : 1.90821492927058770002e-10;
    // Adding this rounds to an integer, and leaves it, biased, in the lowest bits.
    constexpr Real rounder = static_cast<Real>(std::int64_t{3} << (mantissa_bits - 1)) + exponent_bias;

    x = x < lowest ? S::splat(lowest) : x;
    const Vector rounded = x * log2_e + rounder;
    const Vector n = rounded - rounder;
    const Vector r = (x - n * ln2_high) - n * ln2_low;
    const Vector square = r * r;
    return {S::from_bits(S::bits(rounded) << mantissa_bits), square * series<2, 2>(r, square) + r};
  }

  // 1/K! + r/(K+1)! + ..., two terms at a time to halve the latency.
  template <int K, std::int64_t Factorial>
  [[gnu::always_inline]] static Vector series(Vector r, Vector square) {
    const Vector pair = r * static_cast<Real>(1.0 / (Factorial * (K + 1))) + static_cast<Real>(1.0 / Factorial);
    if constexpr (K + 1 < taylor_degree) {
      return square * series<K + 2, Factorial*(K + 1) * (K + 2)>(r, square) + pair;
    } else {
      return pair;
    }
  }
};

}  // namespace recurra::cpu::simd
