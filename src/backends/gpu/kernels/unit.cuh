// What both passes and all strategies know of one hidden unit: its place, and its state at the ends of a sweep.
#pragma once

#include "backends/gpu/kernels/sequences.cuh"

namespace recurra::gpu {

// A resident kernel is compiled for its widths, which turns most addresses into constant offsets from one. It runs
// many steps with all lanes together, so it pins what it needs at each.
template <int kHidden, int kProjection>
struct ResidentStyle {
  using Math = FastMath;
  static constexpr bool projected = kProjection > 0;
  static constexpr bool pins = true;
  RECURRA_INLINE static int hidden(const Recurrence& /*recurrence*/) { return kHidden; }
  RECURRA_INLINE static int width(const Recurrence& /*recurrence*/) { return projected ? kProjection : kHidden; }
};

template <bool kProjected>
struct StepwiseStyle {
  using Math = ExactMath;
  static constexpr bool projected = kProjected;
  static constexpr bool pins = false;
  RECURRA_INLINE static int hidden(const Recurrence& recurrence) { return recurrence.hidden; }
  RECURRA_INLINE static int width(const Recurrence& recurrence) {
    return projected ? recurrence.width : recurrence.hidden;
  }
};

// With a projection, the thread of unit u also keeps element u of the narrower h, if there is one.
template <class Cell, class T, class Style, class PassRecurrence>
class Unit {
 public:
  using V = Wide<T>;

  // This unit in one sequence.
  struct Lane {
    unsigned sequence;
    int length;                  // zero if the sequence or the unit does not exist
    math::State<Cell, V> state;  // or its gradient
    unsigned reset;              // non-zero if the state is cleared on its way into the fetched step

    [[nodiscard]] RECURRA_INLINE bool reaches(const Moment& moment) const { return moment.step < length; }
  };

  RECURRA_INLINE Unit(const PassRecurrence& recurrence, int unit) : recurrence_(recurrence), unit_(unit) {}

  [[nodiscard]] RECURRA_INLINE bool has_cell() const { return unit_ < hidden(); }
  [[nodiscard]] RECURRA_INLINE bool has_h() const { return unit_ < width(); }

  // A sequence or unit that does not exist gets a state of zero, and keeps it.
  RECURRA_INLINE void begin(Lane& lane, unsigned sequence, bool from_carried) const {
    lane.sequence = sequence;
    lane.length = has_cell() ? length_of(recurrence_.sequences, sequence) : 0;
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) {
      lane.state[s] = 0;
      if (!exists(lane, s)) continue;
      if (from_carried) {
        lane.state[s] = *state_in<V>(sweep().carried[s], lane, s);
      } else if (sweep().initial[s] != nullptr) {
        lane.state[s] = widen(*state_in<T>(sweep().initial[s], lane, s));
      }
    }
  }

  RECURRA_INLINE void end(const Lane& lane, bool into_carried) const {
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) {
      if (!exists(lane, s)) continue;
      if (into_carried) {
        *state_in<V>(sweep().carried[s], lane, s) = lane.state[s];
      } else if (sweep().final[s] != nullptr) {
        *state_in<T>(sweep().final[s], lane, s) = rounded<T>(lane.state[s]);
      }
    }
  }

  [[nodiscard]] RECURRA_INLINE bool has_resets() const { return recurrence_.sequences.resets != nullptr; }

  // A flag marks the boundary before its step in time, and so the one after it in a reversed direction.
  RECURRA_INLINE void fetch_reset(Lane& lane, const Moment& moment) const {
    const bool reversed = moment.earlier_step > moment.step;
    lane.reset = 0;
    if (lane.reaches(moment) && (!reversed || moment.has_earlier(lane.length))) {
      lane.reset =
          recurrence_.sequences.resets[reversed ? moment.earlier_row(lane.sequence) : moment.row(lane.sequence)];
    }
  }

 protected:
  using Access = Column<T, Style::pins>;

  [[nodiscard]] RECURRA_INLINE const Sweep& sweep() const { return recurrence_.sweeps[plane_index()]; }
  [[nodiscard]] RECURRA_INLINE int hidden() const { return Style::hidden(recurrence_); }
  [[nodiscard]] RECURRA_INLINE int width() const { return Style::width(recurrence_); }
  [[nodiscard]] RECURRA_INLINE bool reaches_h(const Lane& lane, const Moment& moment) const {
    return lane.reaches(moment) && (!Style::projected || has_h());
  }

  [[nodiscard]] RECURRA_INLINE bool exists(const Lane& lane, int state) const {
    return lane.sequence < static_cast<unsigned>(recurrence_.sequences.batch) && (state == 0 ? has_h() : has_cell());
  }
  template <class Stored>
  RECURRA_INLINE Stored* state_in(const void* states, const Lane& lane, int state) const {
    return element<Stored>(states, state == 0 ? width() : hidden(), static_cast<int>(lane.sequence), unit_);
  }

  [[nodiscard]] RECURRA_INLINE math::Parameters<V> parameters() const {
    if constexpr (sizeof(V) == sizeof(float)) {
      return {recurrence_.narrow_cell_clip};
    } else {
      return {recurrence_.cell_clip};
    }
  }

  // Calls `function` with each row of this sweep that lies past the sequence's end.
  template <class Function>
  RECURRA_INLINE void for_each_padding_row(const Lane& lane, Function function) const {
    const Sequences& sequences = recurrence_.sequences;
    if (!is_padded(sequences) || !exists(lane, Cell::states - 1)) return;
    const int end = sweep().end_step;
    RECURRA_NO_UNROLL
    for (int step = lane.length > sweep().first_step ? lane.length : sweep().first_step; step < end; ++step) {
      function(step * sequences.batch + static_cast<int>(lane.sequence));
    }
  }

  const PassRecurrence& recurrence_;
  int unit_;
};

// Asks for a warp's operands some steps early, with one instruction. Lanes take turns over the blocks of a row, and
// each asks for the eight units about its own.
class Prefetcher {
 public:
  RECURRA_INLINE static int block() { return lane_index() % 8; }

  template <class T>
  RECURRA_INLINE void aim(const Rows& rows, int column) {
    if (rows.data[0] == nullptr) return;
    top_ = reinterpret_cast<const char*>(element<T>(rows, 0, column));
    pitch_ = rows.pitch;
  }
  RECURRA_INLINE void pin() {
    top_ = pinned(top_);
    pitch_ = pinned(pitch_);
  }

  template <class Lane>
  RECURRA_INLINE void operator()(const Lane& lane, const Moment& moment) const {
    prefetch_if(pitch_ != 0 && lane.reaches(moment), top_ + static_cast<long long>(moment.row(lane.sequence)) * pitch_);
  }

 private:
  const char* top_ = nullptr;
  int pitch_ = 0;
};

}  // namespace recurra::gpu
