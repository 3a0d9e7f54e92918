#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels.hpp"

// Every function in this folder is a template on an instruction set's own type, which is in an unnamed namespace, or is
// always inlined. Otherwise the linker could keep an AVX-512 copy of it for all callers.
namespace recurra::cpu::simd {

using math::Values;

[[gnu::always_inline]] constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }

template <class T, int Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));  // NOLINT(modernize-use-using): GCC needs this form
};

// For instruction sets without masked loads and stores.
struct Unmasked {
  template <class V>
  [[gnu::always_inline]] static V load_part(const void* from, Index bytes) {
    V value{};
    std::memcpy(&value, from, bytes);
    return value;
  }
  template <class V>
  [[gnu::always_inline]] static void store_part(V value, Index bytes, void* to) {
    std::memcpy(to, &value, bytes);
  }
};

// Isa supplies `bytes` in a vector, the `accumulators` that a product may hold, load_part and store_part. It may
// supply `greater`, which gives its second operand if either is NaN, and loads that widen float16 and uint16.
template <class Isa, class RealType>
struct Simd {
  using Instructions = Isa;
  using Real = RealType;
  using Integer = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  static constexpr int lanes = Isa::bytes / sizeof(Real);
  static constexpr int accumulators = Isa::accumulators;
  using Vector = typename VectorOf<Real, lanes>::Type;
  using Signed = typename VectorOf<Integer, lanes>::Type;
  using Bits = typename VectorOf<std::make_unsigned_t<Integer>, lanes>::Type;
  using Square = Values<Vector, lanes>;

  [[gnu::always_inline]] static Vector splat(Real value) { return value - Vector{}; }
  [[gnu::always_inline]] static Bits bits(Vector value) { return __builtin_bit_cast(Bits, value); }
  [[gnu::always_inline]] static Vector from_bits(Bits value) { return __builtin_bit_cast(Vector, value); }

  // Whatever the word holds.
  [[gnu::always_inline]] static Signed spread_word(const void* from) {
    return Signed{} + Unmasked::load_part<Integer>(from, sizeof(Integer));
  }

  // Keeps NaN.
  [[gnu::always_inline]] static Vector at_least(Vector bound, Vector value) {
    if constexpr (requires { Isa::greater(bound, value); }) {
      return Isa::greater(bound, value);
    } else {
      return value < bound ? bound : value;
    }
  }

  // These touch no more than `count` elements; lanes past them are loaded as zeros.
  [[gnu::always_inline]] static Vector load(const Real* from, Index count = lanes) {
    if (count < lanes) [[unlikely]] {
      return Isa::template load_part<Vector>(from, count * Index{sizeof(Real)});
    }
    return *reinterpret_cast<const Unaligned*>(from);
  }
  [[gnu::always_inline]] static void store(Vector value, Real* to, Index count = lanes) {
    if (count < lanes) [[unlikely]] {
      Isa::store_part(value, count * Index{sizeof(Real)}, to);
    } else {
      *reinterpret_cast<Unaligned*>(to) = value;
    }
  }

  // Takes each vector as a row of N runs of lanes.
  template <int N, int Apart = N / 2>
  [[gnu::always_inline]] static void transpose(Values<Vector, N>& rows) {
    if constexpr (Apart > 0) {
#pragma GCC unroll 16
      for (int row = 0; row < N; ++row) {
        if ((row & Apart) == 0) {
          exchange<Apart * lanes / N>(rows[row], rows[row + Apart]);
        }
      }
      transpose<N, Apart / 2>(rows);
    }
  }

  // Lane i of the result combines all the lanes of square[i].
  template <int Size = lanes / 2, class Function>
  [[gnu::always_inline]] static Vector fold_each(Square& square, const Function& combine) {
#pragma GCC unroll 16
    for (int row = 0; row < Size; ++row) {
      exchange<Size>(square[row], square[row + Size]);
      square[row] = combine(square[row], square[row + Size]);
    }
    if constexpr (Size > 1) {
      return fold_each<Size / 2>(square, combine);
    } else {
      return square[0];
    }
  }
  [[gnu::always_inline]] static Vector sum_each(Square& square) {
    return fold_each(
        square, [](Vector a, Vector b) __attribute__((always_inline)) { return a + b; });
  }

 private:
  // NOLINTNEXTLINE(modernize-use-using): GCC needs this form
  typedef Real Unaligned __attribute__((vector_size(Isa::bytes), aligned(sizeof(Real))));

  // Swaps the odd runs of Size lanes in `upper` with the even runs in `lower`.
  template <int Size>
  [[gnu::always_inline]] static void exchange(Vector& upper, Vector& lower) {
    exchange<Size>(upper, lower, std::make_integer_sequence<int, lanes>{});
  }
  template <int Size, int... Lane>
  [[gnu::always_inline]] static void exchange(Vector& upper, Vector& lower,
                                              std::integer_sequence<int, Lane...> /*all*/) {
    const Vector a = upper;
    const Vector b = lower;
    upper = Vector{((Lane & Size) == 0 ? a[Lane] : b[Lane ^ Size])...};
    lower = Vector{((Lane & Size) == 0 ? a[Lane ^ Size] : b[Lane])...};
  }
};

}  // namespace recurra::cpu::simd
