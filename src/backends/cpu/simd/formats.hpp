#pragma once

#include "backends/cpu/simd/vector.hpp"

// A format loads a vector of Real from its Elements, and stores one, rounding to nearest even.
namespace recurra::cpu::simd {

template <class S>
struct Native : S {
  using Element = typename S::Real;
};

template <class S>
[[gnu::always_inline]] inline typename S::Bits load_shorts(const void* from) {
  if constexpr (requires { S::Instructions::load_shorts(from); }) {
    return __builtin_bit_cast(typename S::Bits, S::Instructions::load_shorts(from));
  } else {
    using Narrow = typename VectorOf<std::uint16_t, S::lanes>::Type;
    return __builtin_convertvector(Unmasked::load_part<Narrow>(from, sizeof(Narrow)), typename S::Bits);
  }
}

template <class S, class Encoding>
struct SixteenBits {
  using Element = std::uint16_t;
  using Vector = typename S::Vector;
  using Narrow = typename VectorOf<Element, S::lanes>::Type;

  [[gnu::always_inline]] static Vector load(const Element* from, Index count = S::lanes) {
    if (count < S::lanes) [[unlikely]] {
      const auto part = Unmasked::load_part<Narrow>(from, 2 * count);
      return Encoding::decode(&part);
    }
    return Encoding::decode(from);
  }

  [[gnu::always_inline]] static void store(Vector value, Element* to, Index count = S::lanes) {
    const auto narrow = __builtin_convertvector(Encoding::encode(value), Narrow);
    if (count < S::lanes) {
      std::memcpy(to, &narrow, 2 * count);
    } else {
      std::memcpy(to, &narrow, sizeof(narrow));
    }
  }
};

template <class S>
struct Bfloat16 {
  using Vector = typename S::Vector;
  using Bits = typename S::Bits;

  [[gnu::always_inline]] static Vector decode(const void* from) { return S::from_bits(load_shorts<S>(from) << 16); }

  [[gnu::always_inline]] static Bits encode(Vector value) {
    const Bits bits = S::bits(value);
    const Bits rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    return ((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded) >> 16;
  }
};

// Subnormal halves go through sums of normal floats, which flush-to-zero leaves alone.
template <class S>
struct Float16 {
  using Vector = typename S::Vector;
  using Bits = typename S::Bits;
  static constexpr std::uint32_t rebias = (127 - 15) << 23;

  [[gnu::always_inline]] static Vector decode(const void* from) {
    if constexpr (requires { S::Instructions::load_halves(from); }) {
      return S::Instructions::load_halves(from);
    }
    const Bits code = load_shorts<S>(from);
    const Bits exponent = code & 0x7C00;
    const Bits normal = ((code & 0x7FFF) << 13) + rebias;
    const Bits subnormal = S::bits(S::from_bits(normal + (1 << 23)) - 0x1p-14F);
    const Bits magnitude = exponent == 0 ? subnormal : (exponent == 0x7C00 ? normal + rebias : normal);
    return S::from_bits(magnitude | ((code & 0x8000) << 16));
  }

  [[gnu::always_inline]] static Bits encode(Vector value) {
    const Bits bits = S::bits(value) & 0x7FFFFFFF;
    const Vector magnitude = S::from_bits(bits);
    const Bits normal = (bits - rebias + 0xFFF + ((bits >> 13) & 1)) >> 13;
    const Bits subnormal = S::bits(magnitude + 0.5F) - S::bits(S::splat(0.5F));
    const Bits beyond = bits > 0x7F800000 ? Bits{} + 0x7E00 : Bits{} + 0x7C00;
    const Bits code = magnitude < 0x1p-14F ? subnormal : (magnitude < 0x1p16F ? normal : beyond);
    return code | ((S::bits(value) >> 16) & 0x8000);
  }
};

}  // namespace recurra::cpu::simd
