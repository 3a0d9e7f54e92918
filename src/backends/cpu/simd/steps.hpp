#pragma once

#include "backends/cpu/simd/activations.hpp"

namespace recurra::cpu::simd {

template <class S, class Cell, class Math = Activations<S>>
class Steps {
  using Real = typename S::Real;
  using Vector = typename S::Vector;

 public:
  // Where the operands of some vectors of units lie, in one sequence.
  struct Place {
    const Real *input, *previous_h, *previous_c;
    Real *h, *c;
    Real* saved;  // null in inference
    Index hidden;
    Index count;  // of the units from here on
    Real clip;
  };

  // Everything is read before anything is written, so that the compiler may interleave the cells' long chains.
  template <int Vectors>
  [[gnu::always_inline]] static void forward_vectors(const Place& at,
                                                     const Values<Vector, Vectors * Cell::gates>& recurrent) {
    Values<math::Step<Cell, Vector>, Vectors> steps;
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) {
      math::Gates<Cell, Vector> terms;
#pragma GCC unroll 4
      for (int gate = 0; gate < Cell::gates; ++gate) {
        terms[gate] = recurrent[i * Cell::gates + gate];
      }
      const Index unit = i * S::lanes;
      steps[i] =
          Cell::template forward<Math>(load<Cell::gates>(at.input + unit * Cell::gates, S::lanes, S::lanes), terms,
                                       load_state(at.previous_h + unit, at.previous_c + unit), {S::splat(at.clip)});
    }
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) {
      store_state(steps[i].state, at.h + i * S::lanes, at.c + i * S::lanes);
    }
    if (at.saved != nullptr) {
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) {
        store(steps[i].saved, at.saved + i * S::lanes, at.hidden, at.count - i * S::lanes);
      }
    }
  }

  static void forward(const CellRange<Real>& range, const CellForward<Real>& operands) {
    constexpr int together = S::accumulators >= 16 ? 2 : 1;
    for (Index row = 0; row < range.rows; ++row) {
      Index unit = range.first;
      for (; unit + (together - 1) * S::lanes < range.last; unit += together * S::lanes) {
        forward_at<together>(range, operands, row, unit);
      }
      if (together > 1 && unit < range.last) {
        forward_at<1>(range, operands, row, unit);
      }
    }
  }

  static void backward(const CellRange<Real>& range, const CellBackward<Real>& operands) {
    const math::Parameters<Vector> parameters = {S::splat(range.clip)};
    for (Index row = 0; row < range.rows; ++row) {
      const Real* saved = operands.reserve[range.tensor_rows[row]];
      for (Index unit = range.first; unit < range.last; unit += S::lanes) {
        const Index count = range.last - unit;
        const auto gradient = Cell::template backward<Math>(
            load<Cell::saved>(saved + unit, range.hidden, count), S::load(operands.previous_h[row] + unit),
            load_state(operands.dh[row] + unit, operands.dc[row] + unit), parameters);
        store_state(gradient.previous, operands.dh[row] + unit, operands.dc[row] + unit);
        store(gradient.input, operands.d_input[row] + unit, range.hidden, count);
        if constexpr (Cell::summed < Cell::gates) {
          store(gradient.recurrent, operands.d_recurrent[row] + unit, range.hidden, count);
        }
      }
    }
  }

 private:
  template <int Vectors>
  [[gnu::always_inline]] static void forward_at(const CellRange<Real>& range, const CellForward<Real>& operands,
                                                Index row, Index unit) {
    const Index term = (unit - range.first) * Cell::gates;
    Real* const c = operands.c[row] + unit;
    forward_vectors<Vectors>(
        {operands.input[row] + term, operands.previous_h[row] + unit, c, operands.h[row] + unit, c,
         operands.reserve.from(range.tensor_rows[row], unit).data, range.hidden, range.last - unit, range.clip},
        load<Vectors * Cell::gates>(operands.recurrent[row] + term, S::lanes, S::lanes));
  }

  template <int N>
  [[gnu::always_inline]] static Values<Vector, N> load(const Real* from, Index stride, Index count) {
    Values<Vector, N> values;
#pragma GCC unroll 8
    for (int i = 0; i < N; ++i) {
      values[i] = S::load(from + i * stride, count);
    }
    return values;
  }

  template <int N>
  [[gnu::always_inline]] static void store(const Values<Vector, N>& values, Real* to, Index stride, Index count) {
#pragma GCC unroll 8
    for (int i = 0; i < N; ++i) {
      S::store(values[i], to + i * stride, count);
    }
  }

  [[gnu::always_inline]] static math::State<Cell, Vector> load_state(const Real* h, const Real* c) {
    if constexpr (Cell::states == 2) {
      return {S::load(h), S::load(c)};
    } else {
      return {S::load(h)};
    }
  }

  [[gnu::always_inline]] static void store_state(const math::State<Cell, Vector>& state, Real* h, Real* c) {
    S::store(state[0], h);
    if constexpr (Cell::states == 2) {
      S::store(state[1], c);
    }
  }
};

}  // namespace recurra::cpu::simd
