#pragma once

#include "backends/cpu/simd/activations.hpp"

namespace recurra::cpu::simd {

template <class S, class Cell>
class Steps {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Math = Activations<S>;

 public:
  static void forward(const CellRange<Real>& range, const CellForward<Real>& operands) {
    const math::Parameters<Vector> parameters = {S::splat(range.clip)};
    for (Index row = 0; row < range.rows; ++row) {
      const Real* input = operands.input[row];
      const Real* recurrent = operands.recurrent[row];
      Real* saved = operands.reserve.from(range.tensor_rows[row], 0).data;
      for (Index unit = range.first; unit < range.last; unit += S::lanes) {
        const Index term = (unit - range.first) * Cell::gates;
        const auto step = Cell::template forward<Math>(
            load<Cell::gates>(input + term, S::lanes, S::lanes),
            load<Cell::gates>(recurrent + term, S::lanes, S::lanes),
            load_state(operands.previous_h[row] + unit, operands.c[row] + unit), parameters);
        store_state(step.state, operands.h[row] + unit, operands.c[row] + unit);
        if (saved != nullptr) {
          store(step.saved, saved + unit, range.hidden, range.last - unit);
        }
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
