// One hidden unit's forward step, apart from the products: fetch, advance, store.
#pragma once

#include "backends/gpu/kernels/unit.cuh"

namespace recurra::gpu {

template <class Cell, class T, class Style>
class ForwardUnit : public Unit<Cell, T, Style, ForwardRecurrence> {
  using Base = Unit<Cell, T, Style, ForwardRecurrence>;
  using Base::hidden;
  using Base::reaches_h;
  using Base::recurrence_;
  using Base::unit_;

 public:
  using V = Wide<T>;
  using Step = math::Step<Cell, V>;

  struct Lane : Base::Lane {
    math::Gates<Cell, T> input;  // as stored, since converting would wait for the load
  };

  RECURRA_INLINE ForwardUnit(const ForwardRecurrence& recurrence, int unit)
      : Base(recurrence, unit), gates_(recurrence.gates, unit), y_(recurrence.y, unit) {
    if (recurrence.input_bias[0] == nullptr || !this->has_cell()) return;
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      input_bias_[g] = widen(*element<T>(recurrence.input_bias[plane_index()], hidden(), g, unit));
      (g < Cell::summed ? input_bias_ : recurrent_bias_)[g] +=
          widen(*element<T>(recurrence.recurrent_bias[plane_index()], hidden(), g, unit));
    }
  }

  [[nodiscard]] RECURRA_INLINE Prefetcher prefetcher() const {
    Prefetcher result;
    if (Prefetcher::block() < Cell::gates) result.aim<T>(recurrence_.gates, Prefetcher::block() * hidden() + unit_);
    result.pin();
    return result;
  }

  RECURRA_INLINE void fetch(Lane& lane, const Moment& moment) const {
    const T* gates = gates_[moment.row(lane.sequence)];
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) load_if(lane.reaches(moment), lane.input[g], gates + g * hidden());
  }

  // `product` is the recurrent weights times the lane's h. With a projection, h itself is left for `project`.
  // Resets and ends of sequences select, and never multiply, so that NaN cannot cross them.
  RECURRA_INLINE Step advance(Lane& lane, const Moment& moment, const math::Gates<Cell, V>& product) const {
    math::Gates<Cell, V> input;
    math::Gates<Cell, V> recurrent;
    math::State<Cell, V> previous;
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      input[g] = widen(lane.input[g]) + input_bias_[g];
      recurrent[g] = lane.reset != 0 ? 0 : product[g];
      if (g >= Cell::summed) recurrent[g] += recurrent_bias_[g];
    }
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) previous[s] = lane.reset != 0 ? 0 : lane.state[s];

    Step step = Cell::template forward<typename Style::Math>(input, recurrent, previous, this->parameters());
    const bool live = lane.reaches(moment);
    RECURRA_UNROLL
    for (int s = Style::projected ? 1 : 0; s < Cell::states; ++s) lane.state[s] = live ? step.state[s] : lane.state[s];
    if (Style::projected && !live) step.state[0] = 0;
    return step;
  }

  RECURRA_INLINE void project(Lane& lane, const Moment& moment, V h) const {
    if (reaches_h(lane, moment)) lane.state[0] = h;
  }

  RECURRA_INLINE void store_h(const Lane& lane, const Moment& moment) const {
    store_if(reaches_h(lane, moment), y_[moment.row(lane.sequence)], rounded<T>(lane.state[0]));
  }

  RECURRA_INLINE void save(const Lane& lane, const Moment& moment, const Step& step) const {
    T* gates = gates_[moment.row(lane.sequence)];
    RECURRA_UNROLL
    for (int k = 0; k < Cell::saved; ++k)
      store_if(lane.reaches(moment), gates + k * hidden(), rounded<T>(step.saved[k]));
    if constexpr (Style::projected)
      store_if(lane.reaches(moment), gates + Cell::saved * hidden(), rounded<T>(step.state[0]));
  }

  [[nodiscard]] RECURRA_INLINE bool has_cell_states() const {
    return Cell::states > 1 && recurrence_.cell_states.data[0] != nullptr;
  }
  RECURRA_INLINE void store_cell_state(const Lane& lane, const Moment& moment) const {
    store_if(lane.reaches(moment), element<T>(recurrence_.cell_states, moment.row(lane.sequence), unit_),
             rounded<T>(lane.state[Cell::states - 1]));
  }

  RECURRA_INLINE void clear_padding(const Lane& lane) const {
    this->for_each_padding_row(lane, [&](int row) {
      store_if(this->has_h(), y_[row], T{});
      store_if(has_cell_states(), element<T>(recurrence_.cell_states, row, unit_), T{});
      if constexpr (Style::projected) store_if(recurrence_.saves, gates_[row] + Cell::saved * hidden(), T{});
    });
  }

 private:
  typename Base::Access gates_;
  typename Base::Access y_;
  math::Gates<Cell, V> input_bias_ = {};
  math::Gates<Cell, V> recurrent_bias_ = {};
};

}  // namespace recurra::gpu
