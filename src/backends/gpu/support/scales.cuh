// How float16 operands of the tensor cores get float32's range, and its precision.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

// The powers of two for a set of values that share a scale.
class Scale {
 public:
  // Ordered as the magnitudes are, with NaN above infinity.
  RECURRA_INLINE static unsigned magnitude(float value) { return bits_of(value) & 0x7fffffffU; }

  // Below the smallest exponent the factors would be denormal; there, float16's own range still reaches 2^-126.
  RECURRA_INLINE explicit Scale(unsigned largest)
      : exponent_(largest < 29U << 23 ? 29U << 23 : largest & 0x7f800000U) {}

  // Brings the largest value into [2^14, 2^15).
  [[nodiscard]] RECURRA_INLINE float up() const { return float_of((268U << 23) - exponent_); }
  // The product of these two undoes both sides' up(), and neither step leaves float32's range before the result does.
  [[nodiscard]] RECURRA_INLINE float down_for_inputs() const { return float_of(exponent_ - (28U << 23)); }
  [[nodiscard]] RECURRA_INLINE float down_for_weights() const { return float_of(exponent_); }

  [[nodiscard]] RECURRA_INLINE int power() const { return static_cast<int>(exponent_ >> 23) - 127; }
  // Suits values 2^by times as large, as far as float32 goes. Returns whether that is a change.
  RECURRA_INLINE bool shift(int by) {
    const int wanted = static_cast<int>(exponent_ >> 23) + by;
    const unsigned before = exponent_;
    exponent_ = static_cast<unsigned>(wanted < 29 ? 29 : (wanted > 254 ? 254 : wanted)) << 23;
    return exponent_ != before;
  }

 private:
  unsigned exponent_;
};

RECURRA_INLINE unsigned larger(unsigned a, unsigned b) { return a < b ? b : a; }

// A scaled value as the sum of two in float16. An infinity goes in the low half, which meets only the other operand's
// high half, and so no half of the opposite sign.
struct Halves {
  float of[2];  // high, then low

  RECURRA_INLINE static Halves split(float value) {
    const float high = magnitude_of(value) < 0x1p16F ? widen(rounded<Half>(value)) : 0;
    return {{high, value - high}};
  }
};

}  // namespace recurra::gpu
