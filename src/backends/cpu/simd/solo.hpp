#pragma once

#include "backends/cpu/simd/steps.hpp"

namespace recurra::cpu::simd {

// The recurrence of one sequence alone, which waits for the cache, not for arithmetic: a weight is used once a step.
//
// So steps take the units upward and downward by turns. When a step reaches a block of units, it has already made the
// new h of the blocks that it has passed, and one read of their weights serves both this step and the next. The next
// step needs only the other triangle of the matrix, and so on: each reads half the weights.
//
// Both triangles are summed apart, so a result does not depend on which way its step went.
template <class S, class Cell>
class Solo {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Cells = Steps<S, Cell>;

 public:
  static void run(const Recurrence<Real>& chunk) {
    const Index blocks = (chunk.hidden + block_units - 1) / block_units;
    if (chunk.starts) {
      for (Index block = 0; block < blocks; ++block) {
        with_block(chunk, block, [&](auto units) { units.begin(); });
      }
    }
    for (Index step = 0; step < chunk.steps; ++step) {
      const bool upward = step % 2 == 0;
      const bool last = chunk.ends && step + 1 == chunk.steps;
      for (Index i = 0; i < blocks; ++i) {
        with_block(chunk, upward ? i : blocks - 1 - i, [&](auto units) { units.advance(step, upward, last); });
      }
    }
  }

 private:
  static constexpr int block_vectors = Cell::gates == 1 ? 4 : (S::accumulators >= 16 ? 2 : 1);
  static constexpr Index block_units = Index{block_vectors} * S::lanes;
  static constexpr Index max_run = 256;  // bounds the rounding error

  template <int Vectors>
  class Units {
    static constexpr int width = Vectors * Cell::gates;

   public:
    [[gnu::always_inline]] Units(const Recurrence<Real>& chunk, Index first)
        : chunk_(chunk),
          first_(first),
          last_(lesser(first + Index{Vectors} * S::lanes, chunk.hidden)),
          columns_(chunk.columns.from(first / S::lanes * Cell::gates, 0)),
          ahead_(chunk.ahead + first * Cell::gates) {}

    // What a downward step would have left for the first.
    [[gnu::always_inline]] void begin() const { keep_ahead(triangle<1>(0, false), 0); }

    [[gnu::always_inline]] void advance(Index step, bool upward, bool last) const {
      Values<Vector, width> terms;
      if (last) {
        take_ahead(triangle<1>(step, upward), terms);
      } else {
        const auto both = triangle<2>(step, upward);
        take_ahead(both, terms);
        keep_ahead(both, width);
      }
      const auto own = product<1>(step, first_, last_ - first_, 1);
#pragma GCC unroll 16
      for (int i = 0; i < width; ++i) {
        terms[i] += own[i];
      }
      Real* const saved = chunk_.reserve.from(chunk_.tensor_rows[step], 0).data;
      Cells::template forward_vectors<Vectors>(
          {chunk_.input[step] + first_ * Cell::gates, chunk_.h[step] + first_, chunk_.c[step] + first_,
           chunk_.h[step + 1] + first_, chunk_.c[step + 1] + first_, saved == nullptr ? nullptr : saved + first_,
           chunk_.hidden, chunk_.hidden - first_, chunk_.clip},
          terms);
    }

   private:
    template <int N>
    [[gnu::always_inline]] void take_ahead(const Values<Vector, N>& sums, Values<Vector, width>& terms) const {
#pragma GCC unroll 16
      for (int i = 0; i < width; ++i) {
        terms[i] =
            (sums[i] + S::load(ahead_ + i * S::lanes)) + S::load(chunk_.bias + first_ * Cell::gates + i * S::lanes);
      }
    }

    template <int N>
    [[gnu::always_inline]] void keep_ahead(const Values<Vector, N>& sums, int from) const {
#pragma GCC unroll 16
      for (int i = 0; i < width; ++i) {
        S::store(sums[from + i], ahead_ + i * S::lanes);
      }
    }

    // Over the units below these, or those above. The nearest come last, since their new h is the last to be ready.
    template <int Height>
    [[nodiscard, gnu::always_inline]] Values<Vector, Height * width> triangle(Index step, bool below) const {
      const Index count = below ? first_ : chunk_.hidden - last_;
      const Index start = below ? 0 : chunk_.hidden - 1;
      const Index stride = below ? 1 : -1;
      auto sums = product<Height>(step, start, lesser(count, max_run), stride);
      for (Index done = max_run; done < count; done += max_run) {
        const auto more = product<Height>(step, start + done * stride, lesser(count - done, max_run), stride);
#pragma GCC unroll 32
        for (int i = 0; i < Height * width; ++i) {
          sums[i] += more[i];
        }
      }
      return sums;
    }

    // Of `count` elements of the h that enters this step and, if Height is two, of that which leaves it.
    template <int Height>
    [[nodiscard, gnu::always_inline]] Values<Vector, Height * width> product(Index step, Index k, Index count,
                                                                             Index stride) const {
      const Rows<const Real> h = chunk_.h.from(step, 0);
      Values<Vector, Height * width> sums;
#pragma GCC unroll 32
      for (int i = 0; i < Height * width; ++i) {
        sums[i] = Vector{};
      }
      for (; count > 0; --count, k += stride) {
#pragma GCC unroll 16
        for (int column = 0; column < width; ++column) {
          const Vector weights = S::load(columns_[column] + k * S::lanes);
#pragma GCC unroll 2
          for (int row = 0; row < Height; ++row) {
            sums[row * width + column] += S::splat(h[row][k]) * weights;
          }
        }
      }
      return sums;
    }

    const Recurrence<Real>& chunk_;
    Index first_, last_;
    Rows<const Real> columns_;
    Real* ahead_;
  };

  // The last block may be narrower.
  template <int Vectors = block_vectors, class Function>
  [[gnu::always_inline]] static void with_block(const Recurrence<Real>& chunk, Index block, const Function& function) {
    if constexpr (Vectors > 1) {
      if (chunk.hidden - block * block_units <= Index{Vectors - 1} * S::lanes) {
        return with_block<Vectors - 1>(chunk, block, function);
      }
    }
    function(Units<Vectors>(chunk, block * block_units));
  }
};

}  // namespace recurra::cpu::simd
