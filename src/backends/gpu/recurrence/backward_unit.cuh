// One hidden unit's backward step, apart from the products: what it reads, computes and writes.
#pragma once

#include "backends/gpu/recurrence/unit.cuh"

namespace recurra::gpu {

template <class Cell, class T, class Style>
class BackwardUnit : public Unit<Cell, T, Style> {
  using Base = Unit<Cell, T, Style>;
  // The inputs are the saved values, the h that entered the step, and the gradients of the states as outputs.
  static constexpr int kPreviousH = Cell::saved;
  static constexpr int kDy = kPreviousH + 1;
  static constexpr int kDh = Style::projected ? 1 : 0;

 public:
  using Arguments = BackwardRecurrence;
  using typename Base::State;
  using typename Base::V;
  static constexpr bool is_forward = false;
  static constexpr int gate_slots = 2 * Cell::gates - Cell::summed;
  static constexpr int input_slots = kDy + Cell::states;
  static constexpr int output_slots = gate_slots + kDh + 1;
  // The inputs that come from the layer above, where one kernel runs both.
  using Fed = Band<kDy, 1, true>;
  using InputBands =
      Bands<Band<0, Cell::saved, false>, Band<kPreviousH, 1, true>, Fed, Band<kDy + 1, Cell::states - 1, false>>;
  using OutputBands = Bands<Band<0, gate_slots, false>, Band<gate_slots, 1, true>>;
  using Inputs = Values<V, input_slots>;

  struct Step {
    Values<V, output_slots> outputs;  // a row of BackwardRecurrence::gradients; the gates' are zero if there is no step
    math::Gates<Cell, V> operand;     // for the product that gives the earlier h's gradient
  };

  // These two are as ForwardUnit's.
  template <class Visit>
  RECURRA_INLINE static void for_each_input(const Arguments& arguments, int plane, const Position& at, Visit visit) {
    const auto optional = [&](auto band, const Rows& rows) {
      visit(band, element<const T>(rows, plane, at.row, 0), rows.data[plane] != nullptr);
    };
    const bool has_earlier = at.earlier_row != Position::none;
    visit(Band<0, Cell::saved, false>{}, element<const T>(arguments.saved, plane, at.row, 0), true);
    visit(Band<kPreviousH, 1, true>{},
          has_earlier ? element<const T>(arguments.y, plane, at.earlier_row, 0)
                      : element<const T>(arguments.h0, plane, at.sequence, 0),
          (Cell::reads_h || arguments.keeps_previous_h) && (has_earlier || arguments.h0.data[plane] != nullptr));
    optional(Band<kDy, 1, true>{}, arguments.dy);
    if constexpr (Cell::states > 1) optional(Band<kDy + 1, 1, false>{}, arguments.dcell_states);
  }

  // The products over all rows cover the padding too, so all of it must be zero.
  template <class Visit>
  RECURRA_INLINE static void for_each_output(const Arguments& arguments, int plane, int row, bool /*padding*/,
                                             Visit visit) {
    T* gradients = element<T>(arguments.gradients, plane, row, 0);
    visit(Band<0, gate_slots, false>{}, gradients);
    gradients += gate_slots * Style::hidden(arguments);
    if constexpr (Style::projected) visit(Band<gate_slots, 1, true>{}, gradients);
    if (arguments.keeps_previous_h) visit(Band<gate_slots + kDh, 1, true>{}, gradients + kDh * Style::width(arguments));
  }

  using Base::Base;

  // The whole gradient of this step's h.
  [[nodiscard]] RECURRA_INLINE V dh(const State& state, Entry entry, const Inputs& inputs) const {
    return !Style::projected || this->moves_h(entry) ? state[0] + inputs[kDy] : 0;
  }

  // `doutput` is the gradient of the cell's own output: dh, or dh times the projection. Leaves the earlier state's
  // gradient, to which the caller adds the product of the step's operand.
  RECURRA_INLINE Step backward(State& state, Entry entry, const Inputs& inputs, V doutput) const {
    math::Saved<Cell, V> saved;
    RECURRA_UNROLL
    for (int k = 0; k < Cell::saved; ++k) saved[k] = inputs[k];
    State gradient;
    gradient[0] = doutput;
    RECURRA_UNROLL
    for (int s = 1; s < Cell::states; ++s) gradient[s] = state[s] + inputs[kDy + s];
    const V previous_h = entry == Entry::reset ? 0 : inputs[kPreviousH];
    const auto result = Cell::template backward<typename Style::Math>(saved, previous_h, gradient, this->parameters());

    Step step;
    step.outputs[gate_slots + kDh] = previous_h;
    if constexpr (Style::projected) step.outputs[gate_slots] = dh(state, entry, inputs);
    const bool live = entry != Entry::none;
    const bool crosses = entry == Entry::carried;
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      step.outputs[g] = live ? result.input[g] : 0;
      if (g >= Cell::summed) step.outputs[g + Cell::gates - Cell::summed] = live ? result.recurrent[g] : 0;
      step.operand[g] = crosses ? result.recurrent[g] : 0;
    }
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) state[s] = crosses ? result.previous[s] : (live ? 0 : state[s]);
    return step;
  }

  // This unit's place among the partial sums of the biases' gradients.
  RECURRA_INLINE double& dbias(const Arguments& arguments, int part, int slot) const {
    const int hidden = Style::hidden(arguments);
    return *element<double>(arguments.dbias[this->plane()], gate_slots * hidden, part, slot * hidden + this->index());
  }
};

// A thread's sums of the biases' gradients, in a resident kernel. Every so many turns they move to a sum in float64, so
// that their error does not grow with the length of a sequence.
template <class Unit>
class BiasSums {
  static constexpr unsigned kTurns = 256;

 public:
  RECURRA_INLINE void add(const typename Unit::Step& step) {
    RECURRA_UNROLL
    for (int k = 0; k < Unit::gate_slots; ++k) sums_[k] += step.outputs[k];
  }

  RECURRA_INLINE static bool is_due(unsigned turn) { return turn % kTurns == kTurns - 1; }

  // After each turn that is due, and after the last, with any turn since the flush before. Only for a unit that has a
  // cell.
  RECURRA_INLINE void flush(const BackwardRecurrence& arguments, const Unit& unit, int part, unsigned turn) {
    RECURRA_UNROLL
    for (int k = 0; k < Unit::gate_slots; ++k) {
      double& total = unit.dbias(arguments, part, k);
      total = (turn < kTurns && !arguments.resumes ? 0 : total) + sums_[k];
    }
    sums_ = {};
  }

 private:
  Values<typename Unit::V, Unit::gate_slots> sums_ = {};
};

}  // namespace recurra::gpu
