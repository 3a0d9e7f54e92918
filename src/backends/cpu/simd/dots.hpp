#pragma once

#include "backends/cpu/simd/formats.hpp"

// The arithmetic of a packed product. A Dot loads the kth vector of a column, spreads the kth word of a row over all
// lanes, adds their product to a Sum, and at last makes a result of that.
namespace recurra::cpu::simd {

// Sums in Real, of weights in the format F.
template <class S, class F = Native<S>, Precision Stored = Precision::float32>
struct RealDot {
  using Real = typename S::Real;
  using Sum = typename S::Vector;
  static constexpr Precision precision = Stored;
  static constexpr Index group = 1;
  static constexpr Index stride = S::lanes * sizeof(typename F::Element) / sizeof(Real);  // of a column's vectors
  static constexpr Index max_run = 256;  // words summed in one chain; it bounds the rounding error
  static constexpr decltype(Multiplier<Real>::prepare) prepare = nullptr;

  [[gnu::always_inline]] static Sum load(const Real* column, Index k) {
    return F::load(reinterpret_cast<const typename F::Element*>(column + k * stride));
  }
  [[gnu::always_inline]] static Sum spread(const Real* row, Index k) { return S::splat(row[k]); }
  [[gnu::always_inline]] static Sum add(Sum sum, Sum left, Sum weights) { return sum + left * weights; }
  [[gnu::always_inline]] static Sum finish(Sum sum, const Real* /*row*/, const Real* /*column*/, Sum addend) {
    return sum + addend;
  }
};

template <class S>
using Float16Dot = RealDot<S, SixteenBits<S, Float16<S>>, Precision::float16>;
template <class S>
using Bfloat16Dot = RealDot<S, SixteenBits<S, Bfloat16<S>>, Precision::bfloat16>;

// Exact sums of int8 weights times rows that are rounded to eight bits, each row with a scale and a zero point of its
// own. So a result depends on no other row, and is the same on every instruction set.
//
// Instructions supplies the type of a row's `Term`, the `lowest` of those, `load` for a vector of weights and `add`.
template <class S, class Instructions>
class IntegerDot {
  using Vector = typename S::Vector;
  using Term = typename Instructions::Term;
  // A row's first vector. The sum is of the terms less the zero point.
  enum RowHeader { kScale, kZeroPoint, kSum };

 public:
  using Sum = typename S::Signed;
  static constexpr Precision precision = Precision::int8;
  static constexpr Index group = sizeof(float) / sizeof(Term);
  static constexpr Index stride = S::lanes * group / sizeof(float);
  static constexpr Index max_run = kMaxIntegerDepth;

  [[gnu::always_inline]] static Sum load(const float* column, Index k) {
    return Instructions::template load<Sum>(column + ColumnHeader::vectors * S::lanes + k * stride);
  }
  [[gnu::always_inline]] static Sum spread(const float* row, Index k) { return S::spread_word(row + S::lanes + k); }
  [[gnu::always_inline]] static Sum add(Sum sum, Sum left, Sum weights) {
    return Instructions::add(sum, left, weights);
  }

  using Header = Values<Vector, ColumnHeader::vectors>;
  [[gnu::always_inline]] static Header header_of(const float* column) {
    return {S::load(column), S::load(column + S::lanes), S::load(column + 2 * S::lanes)};
  }

  [[gnu::always_inline]] static Vector finish(Sum sum, const float* row, const Header& column, Vector addend) {
    const Vector centred = (__builtin_convertvector(sum, Vector) - row[kZeroPoint] * column[ColumnHeader::sum]) -
                           row[kSum] * column[ColumnHeader::zero_point];
    return centred * (row[kScale] * column[ColumnHeader::scale]) + addend;
  }
  [[gnu::always_inline]] static Vector finish(Sum sum, const float* row, const float* column, Vector addend) {
    return finish(sum, row, header_of(column), addend);
  }

  static void prepare(Rows<const float> from, Index rows, Index depth, Rows<float> to) {
    for (Index row = 0; row < rows; row += S::lanes) {
      prepare_some(from.from(row, 0), lesser(rows - row, S::lanes), depth, to.from(row, 0));
    }
  }

 private:
  static constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the lowest bits

  template <class Function>
  [[gnu::always_inline]] static void for_each_vector(const float* row, Index depth, const Function& function) {
    Index i = 0;
    for (; i + S::lanes <= depth; i += S::lanes) {
      function(i, S::load(row + i));
    }
    if (i < depth) {
      function(i, S::load(row + i, depth - i));
    }
  }

  // Each row has a lane, so that they share the reductions and the divisions.
  [[gnu::always_inline]] static void prepare_some(Rows<const float> from, Index rows, Index depth, Rows<float> to) {
    const auto greater = [](Vector a, Vector b) __attribute__((always_inline)) { return S::at_least(a, b); };
    typename S::Square lows;
    typename S::Square highs;
#pragma GCC unroll 16
    for (int row = 0; row < S::lanes; ++row) {
      lows[row] = highs[row] = Vector{};
    }
    for (int row = 0; row < rows; ++row) {
      Vector low{};
      Vector high{};
      for_each_vector(
          from[row], depth, [&](Index /*i*/, Vector values) __attribute__((always_inline)) {
            low = greater(-values, low);
            high = greater(values, high);
          });
      lows[row] = low;
      highs[row] = high;
    }
    // The range takes 254 steps, since rounding the zero point shifts it by up to one.
    const Vector below = S::fold_each(lows, greater);
    const Vector range = below + S::fold_each(highs, greater) + 0x1p-112F;
    const Vector inverses = 254 / range;
    const Vector origins = ((below * inverses + 0.5F) + kRounder) + Instructions::lowest;

    typename S::Square& sums = lows;  // its lanes past the rows do not matter
    for (int row = 0; row < rows; ++row) {
      sums[row] = round(from[row], depth, inverses[row], origins[row], reinterpret_cast<Term*>(to[row] + S::lanes));
    }
    const Values<Vector, 3> headers = {range / 254, origins - kRounder, S::sum_each(sums)};
    for (int row = 0; row < rows; ++row) {
      for (int field = kScale; field <= kSum; ++field) {
        to[row][field] = headers[field][row];
      }
    }
  }

  // Returns parts of the sum. A value that is not finite makes that NaN, and with it every result of the row.
  [[gnu::always_inline]] static Vector round(const float* row, Index depth, float inverse, float origin, Term* to) {
    Vector sums{};
    for_each_vector(
        row, depth, [&](Index i, Vector values) __attribute__((always_inline)) {
          const Vector rounded = values * inverse + origin;
          sums += rounded - origin;
          // In one step, GCC would narrow the lanes one by one.
          const auto shorts =
              __builtin_convertvector(S::bits(rounded), typename VectorOf<std::uint16_t, S::lanes>::Type);
          const auto terms = __builtin_convertvector(shorts, typename VectorOf<Term, S::lanes>::Type);
          std::memcpy(to + i, &terms, sizeof(terms));
        });
    return sums;
  }
};

// For Instructions that multiply bytes four at a time.
template <class Byte>
struct FourBytes {
  using Term = Byte;
  static constexpr float lowest = std::is_signed_v<Byte> ? -128 : 0;

  template <class V>
  [[gnu::always_inline]] static V load(const void* from) {
    return Unmasked::load_part<V>(from, sizeof(V));
  }
};

}  // namespace recurra::cpu::simd
