#pragma once

#include "backends/cpu/simd/activations.hpp"
#include "cell/unit_leaves.hpp"
#include "math/stock_cells.hpp"

namespace recurra::cpu::simd {

template <class S>
class OnnxSteps {
  using Real = typename S::Real;
  using Vector = typename S::Vector;

 public:
  static OnnxKernels<Real> of(CellKind cell, bool reset_before) {
    switch (cell) {
      case CellKind::lstm:
        return {&run<math::OnnxLstm, 4, 4>, nullptr};
      case CellKind::gru:
        return reset_before ? OnnxKernels<Real>{&run<math::OnnxGruReset, 3, 2>, &run<math::OnnxGruCandidate, 3, 1>}
                            : OnnxKernels<Real>{&run<math::OnnxGru, 3, 3>, nullptr};
      case CellKind::tanh:
        return {&run<math::OnnxTanh, 1, 1>, nullptr};
      case CellKind::relu:
        return {&run<math::OnnxRelu, 1, 1>, nullptr};
    }
    return {};
  }

 private:
  // Of one vector of units in one sequence.
  struct Leaves {
    const Real *input, *recurrent, *h, *c;
    Rows<const Real> peepholes;
    Index unit;
    Real bound;

    [[gnu::always_inline]] Vector operator()(int leaf) const {
      if (leaf < cell::kPreviousH) {
        return S::load((leaf < cell::kRecurrentTerms ? input : recurrent) + leaf % cell::kRecurrentTerms * S::lanes);
      }
      if (leaf < cell::kPeepholes) {
        return S::load((leaf == cell::kPreviousH ? h : c) + unit);
      }
      if (leaf == cell::kBound) {
        return S::splat(bound);
      }
      return peepholes.data == nullptr ? Vector{} : S::load(peepholes[leaf - cell::kPeepholes] + unit);
    }
  };

  template <class Cell, int InputGates, int RecurrentGates>
  static void run(const CellRange<Real>& range, const CellForward<Real>& operands) {
    for (Index row = 0; row < range.rows; ++row) {
      for (Index unit = range.first; unit < range.last; unit += S::lanes) {
        const Index offset = unit - range.first;
        const auto next = Cell::template run<Activations<S>, Vector>(
            Leaves{operands.input[row] + offset * InputGates, operands.recurrent[row] + offset * RecurrentGates,
                   operands.previous_h[row], operands.c[row], operands.peepholes, unit, range.gate_clip});
        S::store(next[0], operands.h[row] + unit);
        if constexpr (sizeof(next) > sizeof(Vector)) {
          S::store(next[1], operands.c[row] + unit);
        }
      }
    }
  }
};

}  // namespace recurra::cpu::simd
