#pragma once

#include <optional>

#include "backends/cpu/strip_cell.hpp"
#include "backends/cpu/tensor.hpp"
#include "backends/cpu/walk.hpp"

namespace recurra::cpu {

// A layer's weights that a Model packed beforehand.
template <class Real>
struct Prepacked {
  void* memory = nullptr;
  const OnnxCells* variant = nullptr;             // null for PyTorch's cell
  Multiplier<Real> input, recurrent, projection;  // the best for each one's precision, if there is any
};

// How a pass multiplies by one of a layer's matrices.
template <class Real>
struct Method : Multiplier<Real> {
  bool in_place = false;  // then it is not packed, and the product is in Real
};

// One layer, as planned for one pass.
template <class Real>
struct Layer {
  Layer(const Problem& whole, Index index, Pass pass, const Kernels<Real>& chosen,
        std::optional<Prepacked<Real>> kept = {})
      : problem(whole),
        kernels(chosen),
        prepacked(kept),
        variant(kept ? kept->variant : nullptr),
        cell(counts_of(whole.cell)),
        input(whole.input_width(index)),
        hidden(whole.hidden),
        state(whole.state_width()),
        by_input(method(pass, cell.gates * hidden, input, 0, kept ? kept->input : chosen.paired)),
        by_state(method(pass, cell.gates * hidden, state, whole.steps, kept ? kept->recurrent : chosen.paired)),
        by_projection(method(pass, whole.projection, hidden, whole.steps, kept ? kept->projection : chosen.paired)),
        split(choose_split(whole, index, pass,
                           {chosen.lanes, by_input.speed, by_state.speed, size_of(by_state.precision)},
                           pass == Pass::forward && may_run_solo())),
        group(std::min(kMaxGroup, divide_up(whole.batch, split.slices))),
        chunk(std::min(split.solo ? kSoloChunk : longest_chunk(pass), group * whole.steps)) {}

  Problem problem;
  Kernels<Real> kernels;
  std::optional<Prepacked<Real>> prepacked;
  const OnnxCells* variant;
  CellCounts cell;
  Index input, hidden, state;  // widths
  Method<Real> by_input, by_state, by_projection;
  Split split;
  Index group;  // the most sequences that step together
  Index chunk;  // the most slots in a chunk

  [[nodiscard]] bool projects() const { return problem.projection > 0; }
  [[nodiscard]] bool resets_first() const { return variant != nullptr && variant->options.reset_before; }
  [[nodiscard]] bool has_peepholes() const { return variant != nullptr && variant->options.peepholes; }
  [[nodiscard]] bool may_run_solo() const {
    return !projects() && !problem.resets && variant == nullptr && !by_state.in_place &&
           by_state.precision == Precision::float32;
  }
  [[nodiscard]] Index padded(Index width) const { return round_up(width, kernels.lanes); }

  [[nodiscard]] Index prepared_size(const Method<Real>& by, Index depth) const {
    return by.prepared_size(depth, kernels.lanes);
  }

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
            static_cast<Real>(variant == nullptr ? 0 : variant->options.gate_clip)};
  }

 private:
  // Forward's input terms should not push the weights out of the cache, unless those are far too large for it anyway.
  [[nodiscard]] Index longest_chunk(Pass pass) const {
    constexpr Index kCachedTerms = 1 << 16;
    const Index wanted = std::max({kCachedTerms / (cell.gates * hidden), input / 8, group, Index{64}});
    return pass == Pass::forward ? std::min(round_up(wanted, 32), kMaxChunk) : kMaxChunk;
  }

  // For a matrix of [outputs, depth], which forward reads again at so many `steps`.
  [[nodiscard]] Method<Real> method(Pass pass, Index outputs, Index depth, Index steps,
                                    const Multiplier<Real>& narrow) const {
    // A matrix that stays in the first-level cache as Real gains nothing by being narrow.
    constexpr Index kSmall = 8192;
    const bool overflows = narrow.precision == Precision::int8 && depth > kMaxIntegerDepth;
    const bool plain = narrow.multiply == nullptr || outputs * depth <= kSmall || overflows;
    const Multiplier<Real>& packed = plain ? kernels.plain : narrow;

    // Packing costs about what it saves over this many rows: more for a matrix that outgrows the caches.
    const double worth = static_cast<double>(std::min(depth / 8, Index{64}) * kernels.lanes) / 16 / packed.speed;
    const auto uses = static_cast<double>(problem.rows + (pass == Pass::forward ? steps : problem.rows));
    const bool in_place = !prepacked && uses <= std::max(worth, 2.0);
    return {in_place ? kernels.plain : packed, in_place};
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
