// One hidden unit's backward step, apart from the products: fetch, retreat, store.
#pragma once

#include "backends/gpu/kernels/unit.cuh"

namespace recurra::gpu {

template <class Cell, class T, class Style>
class BackwardUnit : public Unit<Cell, T, Style, BackwardRecurrence> {
  using Base = Unit<Cell, T, Style, BackwardRecurrence>;
  using Base::hidden;
  using Base::reaches_h;
  using Base::recurrence_;
  using Base::unit_;
  using Base::width;

 public:
  using V = Wide<T>;
  static constexpr int slots = 2 * Cell::gates - Cell::summed;

  struct Lane : Base::Lane {
    math::Saved<Cell, T> saved;
    T previous_h;
    T dy;
    T dcell_state;
  };

  struct Step {
    Values<V, slots> dgates;       // zero past the sequence's end
    math::Gates<Cell, V> operand;  // for the product that gives the earlier h's gradient
    T previous_h;
  };

  RECURRA_INLINE BackwardUnit(const BackwardRecurrence& recurrence, int unit)
      : Base(recurrence, unit),
        saved_(recurrence.saved, unit),
        y_(recurrence.y, unit),
        dy_(recurrence.dy, unit),
        gradients_(recurrence.gradients, unit) {}

  [[nodiscard]] RECURRA_INLINE Prefetcher prefetcher() const {
    Prefetcher result;
    const int block = Prefetcher::block();
    if (block < Cell::saved) result.aim<T>(recurrence_.saved, block * hidden() + unit_);
    if (block == Cell::saved && this->has_h()) result.aim<T>(recurrence_.y, unit_);
    if (block == Cell::saved + 1 && this->has_h()) result.aim<T>(recurrence_.dy, unit_);
    result.pin();
    return result;
  }

  // The h that entered a sequence's first step is left to `fetch_h0`.
  RECURRA_INLINE void fetch(Lane& lane, const Moment& moment) const {
    const int row = moment.row(lane.sequence);
    RECURRA_UNROLL
    for (int k = 0; k < Cell::saved; ++k) load_if(lane.reaches(moment), lane.saved[k], saved_[row] + k * hidden());
    load_if(reaches_h(lane, moment) && recurrence_.dy.data[0] != nullptr, lane.dy, dy_[row]);
    lane.previous_h = T{};
    load_if(reaches_h(lane, moment) && moment.has_earlier(lane.length), lane.previous_h,
            y_[moment.earlier_row(lane.sequence)]);
  }

  [[nodiscard]] RECURRA_INLINE bool has_h0() const { return recurrence_.h0[0] != nullptr; }
  RECURRA_INLINE void fetch_h0(Lane& lane, const Moment& moment) const {
    if (reaches_h(lane, moment) && !moment.has_earlier(lane.length)) {
      lane.previous_h = *this->template state_in<T>(recurrence_.h0[plane_index()], lane, 0);
    }
  }

  [[nodiscard]] RECURRA_INLINE bool has_cell_states() const {
    return Cell::states > 1 && recurrence_.dcell_states.data[0] != nullptr;
  }
  RECURRA_INLINE void fetch_cell_state(Lane& lane, const Moment& moment) const {
    load_if(lane.reaches(moment), lane.dcell_state,
            element<T>(recurrence_.dcell_states, moment.row(lane.sequence), unit_));
  }

  // The whole gradient of this step's h.
  [[nodiscard]] RECURRA_INLINE V dh(const Lane& lane, const Moment& moment) const {
    return !Style::projected || reaches_h(lane, moment) ? lane.state[0] + widen(lane.dy) : 0;
  }

  // `doutput` is the gradient of the cell's own output: dh, or dh times the projection. Leaves in the lane the earlier
  // state's gradient, to which the caller adds the product of the step's operand.
  RECURRA_INLINE Step retreat(Lane& lane, const Moment& moment, V doutput) const {
    math::Saved<Cell, V> saved;
    RECURRA_UNROLL
    for (int k = 0; k < Cell::saved; ++k) saved[k] = widen(lane.saved[k]);
    math::State<Cell, V> gradient = lane.state;
    gradient[0] = doutput;
    if constexpr (Cell::states > 1) gradient[1] += widen(lane.dcell_state);

    Step step;
    step.previous_h = lane.reset != 0 ? T{} : lane.previous_h;
    const auto result =
        Cell::template backward<typename Style::Math>(saved, widen(step.previous_h), gradient, this->parameters());
    const bool live = lane.reaches(moment);
    const bool crosses = live && lane.reset == 0;
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      step.dgates[g] = live ? result.input[g] : 0;
      if (g >= Cell::summed) step.dgates[g + Cell::gates - Cell::summed] = live ? result.recurrent[g] : 0;
      step.operand[g] = crosses ? result.recurrent[g] : 0;
    }
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) lane.state[s] = crosses ? result.previous[s] : (live ? 0 : lane.state[s]);
    return step;
  }

  RECURRA_INLINE void store_dh(const Lane& lane, const Moment& moment, V dh) const {
    store_if(reaches_h(lane, moment), gradients_[moment.row(lane.sequence)] + slots * hidden() + width(),
             rounded<T>(dh));
  }

  RECURRA_INLINE void store_step(const Lane& lane, const Moment& moment, const Step& step) const {
    T* gradients = gradients_[moment.row(lane.sequence)];
    RECURRA_UNROLL
    for (int k = 0; k < slots; ++k)
      store_if(lane.reaches(moment), gradients + k * hidden(), rounded<T>(step.dgates[k]));
    store_if(reaches_h(lane, moment), gradients + slots * hidden(), step.previous_h);
  }

  // This unit's place among the partial sums of the biases' gradients.
  RECURRA_INLINE double& dbias(int part, int slot) const {
    return *element<double>(recurrence_.dbias[plane_index()], slots * hidden(), part, slot * hidden() + unit_);
  }

  // The products over all rows cover the padding too.
  RECURRA_INLINE void clear_padding(const Lane& lane) const {
    this->for_each_padding_row(lane, [&](int row) {
      T* gradients = gradients_[row];
      RECURRA_UNROLL
      for (int k = 0; k < slots; ++k) store_if(true, gradients + k * hidden(), T{});
      store_if(this->has_h(), gradients + slots * hidden(), T{});
      if constexpr (Style::projected) store_if(this->has_h(), gradients + slots * hidden() + width(), T{});
    });
  }

 private:
  typename Base::Access saved_;
  typename Base::Access y_;
  typename Base::Access dy_;
  typename Base::Access gradients_;
};

}  // namespace recurra::gpu
