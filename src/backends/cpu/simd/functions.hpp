#pragma once

#include "backends/cpu/simd/activations.hpp"

namespace recurra::cpu::simd {

// What cell programs call, beyond the activations. Each reduces its argument and sums a Taylor series that is long
// enough for the type, to within a few units in the last place.
template <class S>
class Functions : public Activations<S> {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Limits = std::numeric_limits<Real>;

 public:
  [[gnu::always_inline]] static Vector round(Vector x) {
    const Vector size = magnitude(x);
    return size < whole ? with_sign_of(x, (size + whole) - whole) : x;
  }

  [[gnu::always_inline]] static Vector exp(Vector x) {
    const auto [low, high, rest] = split_exponential(x);
    return (low * rest + low) * high;
  }

  [[gnu::always_inline]] static Vector expm1(Vector x) {
    const auto [low, high, rest] = split_exponential(x);
    return x > 40 ? (low * rest + low) * high : low * high * rest + (low * high - 1);
  }

  [[gnu::always_inline]] static Vector log(Vector x) {
    // x is 2^n m, with m between the square roots of a half and of two.
    const auto root = S::bits(S::splat(static_cast<Real>(0.70710678118654752440L)));
    const auto n = __builtin_bit_cast(typename S::Signed, S::bits(x) - root) >> mantissa_bits;
    const auto steps = __builtin_bit_cast(typename S::Bits, n);
    const Vector m = S::from_bits(S::bits(x) - (steps << mantissa_bits));
    const Vector exponent = S::from_bits(S::bits(S::splat(rounder)) + steps) - rounder;
    const Vector s = (m - 1) / (m + 1);
    const Vector tail = series < single ? 5 : 11 > (s * s, [](int k) { return 2.0L / (2 * k + 3); });
    const Vector result = exponent * ln2_high + (s * (s * s * tail + 2) + exponent * ln2_low);
    const Vector special = x == 0 ? S::splat(-infinity) : (x < 0 ? S::splat(not_a_number) : x);
    return (x > 0) & (x < infinity) ? result : special;
  }

  [[gnu::always_inline]] static Vector log1p(Vector x) {
    const Vector sum = 1 + x;
    return log(sum) + ((sum > 0) & (sum < infinity) ? (x - (sum - 1)) / sum : Vector{});
  }

  // 2 / sqrt(pi) * exp(-x^2) times the sum of 2^k x^(2k + 1) / (2k + 1)!!, whose terms are all positive.
  [[gnu::always_inline]] static Vector erf(Vector x) {
    constexpr Real saturated = single ? 3.9 : 5.9;
    constexpr Real scale = 16;  // keeps the coefficients within the type's range
    const Vector square = x * x;
    const Vector sum = series < single ? 44 : 100 > (square / scale, [](int k) {
                                                long double product = 1.12837916709551257390L;
                                                for (int i = 1; i <= k; ++i) {
                                                  product *= 2.0L * scale / (2 * i + 1);
                                                }
                                                return product;
                                              });
    return magnitude(x) > saturated ? with_sign_of(x, S::splat(1)) : x * sum * exp(-square);
  }

  // Beyond this, `sine` cannot reduce its argument accurately.
  static constexpr Real largest_angle = 4096;

  // The sine of x plus so many quarter turns: 0 or 1.
  template <int Quarters>
  [[gnu::always_inline]] static Vector sine(Vector x) {
    constexpr long double pi = 3.14159265358979323846264338327950288L;
    constexpr Real first = 3.140625;
    constexpr Real second = single ? 0x1.fb4p-11 : 0x1.fb54442dp-11;
    constexpr Real third = single ? 1.50995799097837643e-7 : 1.0780605716316238e-14;
    const Vector rounded = (x * static_cast<Real>(1 / pi) + Real{0.5} * Quarters) + rounder;
    const Vector n = (rounded - rounder) - Real{0.5} * Quarters;
    const Vector r = ((x - n * first) - n * second) - n * third;
    const Vector result =
        r * series < single ? 7 : 12 > (r * r, [](int k) { return (k % 2 == 0 ? 1 : -1) / factorial(2 * k + 1); });
    return S::from_bits(S::bits(result) ^ (S::bits(rounded) << (8 * sizeof(Real) - 1)));
  }

  [[gnu::always_inline]] static Vector magnitude(Vector x) { return S::from_bits(S::bits(x) << 1 >> 1); }

 private:
  static constexpr bool single = sizeof(Real) == 4;
  static constexpr int mantissa_bits = Limits::digits - 1;
  static constexpr Real infinity = Limits::infinity();
  static constexpr Real not_a_number = Limits::quiet_NaN();
  static constexpr auto whole = static_cast<Real>(std::int64_t{1} << mantissa_bits);  // from here on, all are integers
  static constexpr Real rounder = whole + whole / 2;  // adding it leaves the nearest integer in the lowest bits
  static constexpr Real ln2_high = single ? 0.693359375 : 0.693147180369123816490;
  static constexpr Real ln2_low = single ? -2.12194440054690583e-4 : 1.90821492927058770002e-10;

  // exp(x) is low * high * (1 + rest). The two powers of two are each in range, even where their product is not.
  struct Split {
    Vector low, high, rest;
  };

  [[gnu::always_inline]] static Split split_exponential(Vector x) {
    constexpr Real bound = single ? 120 : 800;
    x = x > bound ? S::splat(bound) : S::at_least(S::splat(-bound), x);
    const Vector n = (x * static_cast<Real>(1.44269504088896340736L) + rounder) - rounder;
    const Vector half = (n * Real{0.5} + rounder) - rounder;
    const Vector r = (x - n * ln2_high) - n * ln2_low;
    const Vector tail = series < single ? 7 : 13 > (r, [](int k) { return 1 / factorial(k + 2); });
    return {power_of_two(half), power_of_two(n - half), r * r * tail + r};
  }

  [[gnu::always_inline]] static Vector power_of_two(Vector n) {
    return S::from_bits(S::bits(n + (rounder + (Limits::max_exponent - 1))) << mantissa_bits);
  }

  [[gnu::always_inline]] static Vector with_sign_of(Vector x, Vector size) {
    return S::from_bits(S::bits(size) | (S::bits(x) ^ S::bits(magnitude(x))));
  }

  static constexpr long double factorial(int n) {
    long double product = 1;
    for (int i = 2; i <= n; ++i) {
      product *= i;
    }
    return product;
  }

  // The sum of coefficient(k) * x^k.
  template <int Terms, class Coefficient>
  [[gnu::always_inline]] static Vector series(Vector x, Coefficient /*coefficient*/) {
    static constexpr auto coefficients = []<int... K>(std::integer_sequence<int, K...>) {
      return Values<Real, Terms>{static_cast<Real>(Coefficient{}(K))...};
    }
    (std::make_integer_sequence<int, Terms>{});
    Vector sum = S::splat(coefficients.at[Terms - 1]);
#pragma GCC unroll 16
    for (int k = Terms - 2; k >= 0; --k) {
      sum = sum * x + coefficients.at[k];
    }
    return sum;
  }
};

}  // namespace recurra::cpu::simd
