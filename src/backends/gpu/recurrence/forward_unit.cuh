// One hidden unit's forward step, apart from the products: what it reads, computes and writes.
#pragma once

#include "backends/gpu/recurrence/unit.cuh"

namespace recurra::gpu {

template <class Cell, class T, class Style>
class ForwardUnit : public Unit<Cell, T, Style> {
  using Base = Unit<Cell, T, Style>;
  // The outputs are the states, the saved values, and the cell's own output if that is projected.
  static constexpr int kKept = Style::may_save ? Cell::saved + (Style::projected ? 1 : 0) : 0;

 public:
  using Arguments = ForwardRecurrence;
  using typename Base::State;
  using typename Base::V;
  static constexpr bool is_forward = true;
  static constexpr int input_slots = Cell::gates;
  static constexpr int output_slots = Cell::states + kKept;
  // The inputs that come from the layer below, where one kernel runs both.
  using Fed = Band<0, Cell::gates, false>;
  using InputBands = Bands<Fed>;
  using OutputBands = Bands<Band<0, 1, true>, Band<1, Cell::states - 1, false>, Band<Cell::states, kKept, false>>;
  using Inputs = Values<V, input_slots>;

  struct Step {
    Values<V, output_slots> outputs;
    V unprojected;  // zero if the step does not exist
  };

  // Calls visit(band, start of the band, whether it exists). One that does not is read as zeros.
  template <class Visit>
  RECURRA_INLINE static void for_each_input(const Arguments& arguments, int plane, const Position& at, Visit visit) {
    visit(Band<0, Cell::gates, false>{}, element<const T>(arguments.terms, plane, at.row, 0),
          arguments.terms.data[plane] != nullptr);
  }

  // Calls visit(band, start of the band). For a row of padding, only with the bands that must be zero there.
  template <class Visit>
  RECURRA_INLINE static void for_each_output(const Arguments& arguments, int plane, int row, bool padding,
                                             Visit visit) {
    if (arguments.y.data[plane] != nullptr) visit(Band<0, 1, true>{}, element<T>(arguments.y, plane, row, 0));
    if constexpr (Cell::states > 1) {
      if (arguments.cell_states.data[plane] != nullptr)
        visit(Band<1, 1, false>{}, element<T>(arguments.cell_states, plane, row, 0));
    }
    if constexpr (Style::may_save) {
      if (arguments.saved.data[plane] != nullptr && (!padding || Style::projected)) {
        visit(Band<Cell::states, kKept, false>{}, element<T>(arguments.saved, plane, row, 0));
      }
    }
  }

  RECURRA_INLINE ForwardUnit(const Arguments& arguments, int plane, int index) : Base(arguments, plane, index) {
    if (arguments.input_bias[0] == nullptr || !this->has_cell()) return;
    const int hidden = Style::hidden(arguments);
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      input_bias_[g] = widen(*element<const T>(arguments.input_bias[plane], hidden, g, index));
      (g < Cell::summed ? input_bias_ : recurrent_bias_)[g] +=
          widen(*element<const T>(arguments.recurrent_bias[plane], hidden, g, index));
    }
  }

  // `product` is the recurrent weights times h. With a projection, h itself is left for `project`. Resets and ends of
  // sequences select, and never multiply, so that NaN cannot cross them.
  RECURRA_INLINE Step forward(State& state, Entry entry, const Inputs& inputs,
                              const math::Gates<Cell, V>& product) const {
    math::Gates<Cell, V> input;
    math::Gates<Cell, V> recurrent;
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      input[g] = inputs[g] + input_bias_[g];
      recurrent[g] = entry == Entry::reset ? 0 : product[g];
      if (g >= Cell::summed) recurrent[g] += recurrent_bias_[g];
    }
    return activate(state, entry, input, recurrent);
  }

  // For a kernel that adds the biases itself, and whose product is zero at a reset. A summed gate has one bias.
  [[nodiscard]] RECURRA_INLINE V input_bias(int gate) const { return input_bias_[gate]; }
  [[nodiscard]] RECURRA_INLINE V recurrent_bias(int gate) const { return recurrent_bias_[gate]; }
  RECURRA_INLINE Step activate(State& state, Entry entry, const math::Gates<Cell, V>& input,
                               const math::Gates<Cell, V>& recurrent) const {
    State previous;
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) previous[s] = entry == Entry::reset ? 0 : state[s];
    const auto next = Cell::template forward<typename Style::Math>(input, recurrent, previous, this->parameters());

    Step step;
    step.unprojected = entry == Entry::none ? 0 : next.state[0];
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) {
      if (entry != Entry::none && (s > 0 || !Style::projected)) state[s] = next.state[s];
      step.outputs[s] = state[s];
    }
    RECURRA_UNROLL
    for (int k = 0; k < kKept; ++k) step.outputs[Cell::states + k] = k < Cell::saved ? next.saved[k] : next.state[0];
    return step;
  }

  RECURRA_INLINE void project(State& state, Entry entry, V h, Step& step) const {
    if (this->moves_h(entry)) state[0] = h;
    step.outputs[0] = h;
  }

 private:
  math::Gates<Cell, V> input_bias_ = {};
  math::Gates<Cell, V> recurrent_bias_ = {};
};

}  // namespace recurra::gpu
