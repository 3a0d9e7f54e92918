#pragma once

#include <optional>

#include "backends/cpu/tensor.hpp"
#include "backends/cpu/walk.hpp"
#include "core/variant.hpp"

namespace recurra::cpu {

// A layer's weights that a Model packed beforehand.
struct Prepacked {
  void* memory = nullptr;
  Variant variant;
};

// One layer, as planned for one pass.
template <class Real>
struct Layer {
  Layer(const Problem& whole, Index index, Pass pass, const Kernels<Real>& chosen, std::optional<Prepacked> kept = {})
      : problem(whole),
        kernels(chosen),
        prepacked(kept),
        variant(kept ? kept->variant : Variant{}),
        cell(counts_of(whole.cell)),
        input(whole.input_width(index)),
        hidden(whole.hidden),
        state(whole.state_width()),
        split(choose_split(whole, index, pass, chosen.lanes, pass == Pass::forward && may_run_solo())),
        group(std::min(kMaxGroup, divide_up(whole.batch, split.slices))),
        chunk(std::min(split.solo ? kSoloChunk : kMaxChunk, group * whole.steps)) {}

  Problem problem;
  Kernels<Real> kernels;
  std::optional<Prepacked> prepacked;
  Variant variant;
  CellCounts cell;
  Index input, hidden, state;  // widths
  Split split;
  Index group;  // the most sequences that step together
  Index chunk;  // the most slots in a chunk

  [[nodiscard]] bool projects() const { return problem.projection > 0; }
  // Packing costs about as much as it saves over this many rows. In place, 16-bit weights are converted for every row.
  [[nodiscard]] bool reads_weights_in_place() const {
    return !prepacked && problem.rows <= (size_of(problem.type) == 2 ? 2 : 16);
  }
  [[nodiscard]] bool may_run_solo() const {
    return !projects() && !problem.resets && variant.plain() && !reads_weights_in_place();
  }
  [[nodiscard]] Index padded(Index width) const { return round_up(width, kernels.lanes); }

  // A row of the reserve holds the cell's saved values, then h before any projection.
  [[nodiscard]] Index reserve_width() const { return (cell.saved + (projects() ? 1 : 0)) * hidden; }
  [[nodiscard]] Index reserve_bytes() const {
    return problem.training ? problem.directions() * problem.rows * reserve_width() * Index{sizeof(Real)} : 0;
  }
  template <class T>
  [[nodiscard]] Rows<T> reserve_of(T* reserve, int direction) const {
    return Rows<T>{problem.training ? reserve : nullptr, reserve_width()}.from(direction * problem.rows, 0);
  }

  template <class Void>
  [[nodiscard]] Tensor<Real, Void> matrix(Void* data, Index width) const {
    return {kernels.stored, data, width};
  }
  // One direction of [rows, directions * width].
  template <class Void>
  [[nodiscard]] Tensor<Real, Void> by_step(Void* data, Index width, int direction) const {
    return matrix(data, problem.directions() * width).from(0, direction * width);
  }
  // One direction of [directions, batch, width].
  template <class Void>
  [[nodiscard]] Tensor<Real, Void> by_sequence(Void* data, Index width, int direction) const {
    return matrix(data, width).from(direction * problem.batch, 0);
  }

  [[nodiscard]] CellRange<Real> cell_range(const Walk& walk, const Walk::Step& step, Range units) const {
    return {step.alive,
            units.first,
            units.last,
            hidden,
            walk.rows() + step.slot,
            static_cast<Real>(problem.cell_clip),
            static_cast<Real>(variant.gate_clip)};
  }
};

// One direction's part of a forward call's tensors.
template <class Real>
struct ForwardTensors {
  ForwardTensors(const Layer<Real>& layer, const Inputs& inputs, const Outputs& outputs, int direction)
      : x(layer.matrix(inputs.x, layer.input)),
        h0(layer.by_sequence(inputs.h0, layer.state, direction)),
        c0(layer.by_sequence(inputs.c0, layer.hidden, direction)),
        y(layer.by_step(outputs.y, layer.state, direction)),
        cell_states(layer.by_step(outputs.cell_states, layer.hidden, direction)),
        hn(layer.by_sequence(outputs.hn, layer.state, direction)),
        cn(layer.by_sequence(outputs.cn, layer.hidden, direction)),
        reserve(layer.reserve_of(static_cast<Real*>(outputs.reserve), direction)) {}

  Source<Real> x, h0, c0;
  Destination<Real> y, cell_states, hn, cn;
  Rows<Real> reserve;
};

}  // namespace recurra::cpu
