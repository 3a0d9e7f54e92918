// The cells' Math on a GPU. None has a branch, so that the gates of a cell overlap.
#pragma once

#include "device.cuh"

namespace recurra::gpu {

struct SharedMath {
  template <class V>
  RECURRA_INLINE static bool sign_bit(V x) {
    return gpu::sign_bit(x);
  }

  // Keeps its relative accuracy where tanh saturates. Float64 has the digits to do without.
  RECURRA_INLINE static float tanh_slope(float x) {
    const float e = fast_exp2(-2.88539008F * magnitude_of(x));
    const float s = fast_reciprocal(1 + e);
    return 4 * e * s * s;
  }
  static double tanh_slope(double x) = delete;
};

// For ten mantissa bits or fewer. A sigmoid made from the hardware's tanh would be cheaper, but has no relative
// accuracy in the tails, where a long memory lives.
struct FastMath : SharedMath {
  RECURRA_INLINE static float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-1.44269504F * x)); }
  RECURRA_INLINE static float tanh(float x) { return fast_tanh(x); }
};

// Good to a few units in the last place.
struct ExactMath : SharedMath {
  // Newton's step takes the bias out of the reciprocal, which a forget gate near 1 would add up over the steps.
  RECURRA_INLINE static float sigmoid(float x) {
    const float sum = 1 + fast_exp2(-1.44269504F * x);
    const float guess = fast_reciprocal(sum);
    return guess == 0 ? 0 : guess + guess * (1 - sum * guess);
  }
  RECURRA_INLINE static float tanh(float x) { return exact_tanh(x); }

  RECURRA_INLINE static double sigmoid(double x) {
    const Power power = exp_of_negative(x < 0 ? x : -x);
    const double e = power.scale + power.scale * power.fraction;
    return (x < 0 ? e : 1) * reciprocal(1 + e);
  }
  RECURRA_INLINE static double tanh(double x) {
    const Power power = exp_of_negative(x < 0 ? 2 * x : -2 * x);
    const double less_one = (power.scale - 1) + power.scale * power.fraction;
    return (x < 0 ? less_one : -less_one) * reciprocal(2 + less_one);
  }

 private:
  struct Power {
    double scale, fraction;  // of scale * (1 + fraction)
  };

  // Zero where the result would be denormal. The high part of ln 2 has few enough bits to be multiplied exactly.
  RECURRA_INLINE static Power exp_of_negative(double x) {
    const bool vanishes = x < -708;
    x = vanishes ? 0 : x;
    constexpr double shift = 0x1.8p52 + 1023;  // leaves the biased exponent in the lowest bits
    const double shifted = x * 1.4426950408889634 + shift;
    const double n = shifted - shift;
    const double r = (x - n * 0x1.62e42fee00000p-1) - n * 0x1.a39ef35793c76p-33;
    const double r2 = r * r;
    const double r4 = r2 * r2;
    // Taylor's series, by Estrin's scheme.
    const double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    const double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    const double high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    return {vanishes ? 0 : double_of(bits_of(shifted) << 52), r + r2 * (low + r4 * (middle + r4 * high))};
  }

  // For a value from 1 to 2. One cubic step takes float32's guess past float64's precision.
  RECURRA_INLINE static double reciprocal(double x) {
    const double guess = fast_reciprocal(static_cast<float>(x));
    const double error = 1 - x * guess;
    return guess + guess * (error + error * error);
  }
};

}  // namespace recurra::gpu
