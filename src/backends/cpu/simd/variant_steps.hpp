#pragma once

#include "backends/cpu/simd/activations.hpp"
#include "math/onnx_cells.hpp"

namespace recurra::cpu::simd {

template <class S>
class VariantSteps {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Math = Activations<S>;
  using Range = CellRange<Real>;
  using Operands = CellForward<Real>;

 public:
  static VariantKernels<Real> of(CellKind cell, bool reset_before) {
    switch (cell) {
      case CellKind::lstm:
        return {&lstm, nullptr};
      case CellKind::gru:
        return reset_before ? VariantKernels<Real>{&gru_reset, &gru_candidate} : VariantKernels<Real>{&gru, nullptr};
      case CellKind::tanh:
        return {&elman<math::TanhActivation>, nullptr};
      case CellKind::relu:
        return {&elman<math::ReluActivation>, nullptr};
    }
    return {};
  }

 private:
  // The operands of one vector of units in one sequence.
  struct Place {
    const Real *input, *recurrent;
    Vector previous_h, bound;
    Real* c;
    Index unit;

    [[nodiscard, gnu::always_inline]] Vector input_term(int gate) const { return S::load(input + gate * S::lanes); }
    [[nodiscard, gnu::always_inline]] Vector recurrent_term(int gate) const {
      return S::load(recurrent + gate * S::lanes);
    }
    [[nodiscard, gnu::always_inline]] Vector sum(int gate) const { return input_term(gate) + recurrent_term(gate); }
    [[nodiscard, gnu::always_inline]] Vector gru_gate(int gate) const {
      return math::onnx::gru_gate<Math>(sum(gate), bound);
    }
  };

  // Stores what `cell` returns as h.
  template <int InputGates, int RecurrentGates, class Cell>
  static void run(const Range& range, const Operands& operands, const Cell& cell) {
    for (Index row = 0; row < range.rows; ++row) {
      for (Index unit = range.first; unit < range.last; unit += S::lanes) {
        const Index offset = unit - range.first;
        const Place place = {operands.input[row] + offset * InputGates,
                             operands.recurrent[row] + offset * RecurrentGates,
                             S::load(operands.previous_h[row] + unit),
                             S::splat(range.gate_clip),
                             operands.c[row] + unit,
                             unit};
        S::store(cell(place), operands.h[row] + unit);
      }
    }
  }

  static void lstm(const Range& range, const Operands& operands) {
    run<4, 4>(range, operands, [&](const Place& at) {
      Values<Vector, 3> peepholes{};
      for (int i = 0; i < 3 && operands.peepholes.data != nullptr; ++i) {
        peepholes[i] = S::load(operands.peepholes[i] + at.unit);
      }
      const Values<Vector, 4> sums = {at.sum(0), at.sum(1), at.sum(2), at.sum(3)};
      Vector c = S::load(at.c);
      const Vector h = math::onnx::lstm<Math>(sums, peepholes, at.bound, c);
      S::store(c, at.c);
      return h;
    });
  }

  static void gru(const Range& range, const Operands& operands) {
    run<3, 3>(range, operands, [](const Place& at) {
      const Vector candidate = at.input_term(2) + at.gru_gate(0) * at.recurrent_term(2);
      return math::onnx::gru_blend<Math>(candidate, at.gru_gate(1), at.previous_h, at.bound);
    });
  }

  // A GRU has no c, so the update gate waits there for the candidate.
  static void gru_reset(const Range& range, const Operands& operands) {
    run<3, 2>(range, operands, [](const Place& at) {
      S::store(at.gru_gate(1), at.c);
      return at.gru_gate(0) * at.previous_h;
    });
  }

  static void gru_candidate(const Range& range, const Operands& operands) {
    run<3, 1>(range, operands, [](const Place& at) {
      const Vector candidate = at.input_term(2) + at.recurrent_term(0);
      return math::onnx::gru_blend<Math>(candidate, S::load(at.c), at.previous_h, at.bound);
    });
  }

  template <class Activation>
  static void elman(const Range& range, const Operands& operands) {
    run<1, 1>(range, operands,
              [](const Place& at) { return Activation::template apply<Math>(math::onnx::clamp(at.sum(0), at.bound)); });
  }
};

}  // namespace recurra::cpu::simd
