#pragma once

#include <limits>

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu::simd {

// The cells' Math. Both functions start from exp(-|x|), which cannot overflow, as a fraction, which one division then
// serves. They subtract from 1 last: so they keep their relative accuracy near 0 and are rounded only once near 1,
// where a forget gate's error compounds.
template <class S>
class Activations {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Bits = typename S::Bits;

 public:
  [[gnu::always_inline]] static Vector sigmoid(Vector x) {
    const auto [scale, even, odd] = exponential<1>(x);
    const Vector above = scale * (even + odd);
    const Vector tail = above / ((even - odd) + above);
    return x > 0 ? 1 - tail : tail;
  }

  [[gnu::always_inline]] static Vector tanh(Vector x) {
    const auto [scale, even, odd] = exponential<2>(x);
    const Vector less = 1 - scale;
    const Vector more = 1 + scale;
    const auto far = scale < Real{0.5};
    const Vector ratio = (far ? (scale + scale) * (even + odd) : less * even - more * odd) / (more * even - less * odd);
    return S::from_bits((S::bits(far ? 1 - ratio : ratio) & ~sign()) | (S::bits(x) & sign()));
  }

  [[gnu::always_inline]] static auto sign_bit(Vector x) { return __builtin_bit_cast(typename S::Signed, x) < 0; }

 protected:
  // scale * (even + odd) / (even - odd), where scale is a power of two and the rest is a Pade approximant.
  struct Exponential {
    Vector scale, even, odd;
  };

 private:
  static constexpr bool single = sizeof(Real) == 4;
  static constexpr int mantissa_bits = std::numeric_limits<Real>::digits - 1;
  static constexpr int exponent_bias = std::numeric_limits<Real>::max_exponent - 1;

  [[gnu::always_inline]] static Bits sign() { return S::bits(S::splat(-Real{0})); }

  // exp(-Rate * |x|), for a Rate of 1 or 2.
  template <int Rate>
  [[gnu::always_inline]] static Exponential exponential(Vector x) {
    constexpr Real lowest = (single ? -88.0 : -709.0) / Rate;  // its scale has an exponent field of zero: it is zero
    constexpr long double ln2 = 0.693147180559945309417232121458L / Rate;
    constexpr Real ln2_high = (single ? 0.693359375 : 0.693147180369123816490) / Rate;
    constexpr Real ln2_low = (single ? -2.12194440054690583e-4 : 1.90821492927058770002e-10) / Rate;
    // Adding this rounds to an integer, and leaves it, biased, in the lowest bits.
    constexpr Real rounder = static_cast<Real>(std::int64_t{3} << (mantissa_bits - 1)) + exponent_bias;

    x = S::at_least(S::splat(lowest), S::from_bits(S::bits(x) | sign()));
    const Vector exponent = x * static_cast<Real>(1 / ln2);
    // Tanh cancels most where n has just left zero. In double precision the approximant has room to put that off.
    const Vector rounded = (Rate == 2 && !single ? exponent + Real{0.25} : exponent) + rounder;
    const Vector n = rounded - rounder;
    // The error of the short form grows with n, but more slowly than its effect on tanh shrinks.
    const Vector r = Rate == 2 ? x - n * static_cast<Real>(ln2) : (x - n * ln2_high) - n * ln2_low;
    const Vector square = r * r;
    return {S::from_bits(S::bits(rounded) << mantissa_bits), series<Rate, 0>(square), r * series<Rate, 1>(square)};
  }

  // Every second term of the approximant's numerator, from the Kth on, over r^K.
  template <int Rate, int K>
  [[gnu::always_inline]] static Vector series(Vector square) {
    constexpr int degree = single ? 3 : 6;
    constexpr auto term = static_cast<Real>([] {
      long double product = 1;
      for (int k = 0; k < K; ++k) {
        product *= static_cast<long double>(Rate * (degree - k)) / ((2 * degree - k) * (k + 1));
      }
      return product;
    }());
    if constexpr (K + 2 <= degree) {
      return square * series<Rate, K + 2>(square) + term;
    } else {
      return S::splat(term);
    }
  }
};

// Within 4e-5 of the above, relatively, in two thirds of the operations: for terms whose factors were rounded to 8
// bits.
template <class S>
class RoughActivations : public Activations<S> {
  using Vector = typename S::Vector;

 public:
  [[gnu::always_inline]] static Vector sigmoid(Vector x) {
    const Vector bound = S::splat(-87);
    const auto [scale, even, odd] = exponential<1>(S::at_least(bound, -S::at_least(bound, x)));
    return (even - odd) / (scale * (even + odd) + (even - odd));
  }

  [[gnu::always_inline]] static Vector tanh(Vector x) {
    const auto sign = S::bits(S::splat(-0.0F));
    const auto [scale, even, odd] = exponential<2>(S::at_least(S::splat(-43), S::from_bits(S::bits(x) | sign)));
    const Vector less = 1 - scale;
    const Vector more = 1 + scale;
    return S::from_bits(S::bits((less * even - more * odd) / (more * even - less * odd)) | (S::bits(x) & sign));
  }

 private:
  // exp(Rate * x)
  template <int Rate>
  [[gnu::always_inline]] static typename Activations<S>::Exponential exponential(Vector x) {
    constexpr float ln2 = 0.69314718F / Rate;
    constexpr float rounder = 0x1.8p23F + 127;
    const Vector rounded = x * (1 / ln2) + rounder;
    const Vector r = x - (rounded - rounder) * ln2;
    return {S::from_bits(S::bits(rounded) << 23), r * r * (Rate / 6.0F) + 2.0F / Rate, r};
  }
};

}  // namespace recurra::cpu::simd
