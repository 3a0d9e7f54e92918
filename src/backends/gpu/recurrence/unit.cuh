// What both passes and all strategies know of one hidden unit: its place, and its state at the ends of a launch.
#pragma once

#include "backends/gpu/support/sequences.cuh"

namespace recurra::gpu {

// A resident kernel is compiled for its widths, which turns most addresses into constant offsets from one.
template <class SomeMath, int kHidden, int kProjection, bool kSaves, bool kClips = true>
struct ResidentStyle {
  using Math = SomeMath;
  static constexpr bool projected = kProjection > 0;
  static constexpr bool may_save = kSaves;
  static constexpr bool may_clip = kClips;
  RECURRA_INLINE static int hidden(const Recurrence& /*recurrence*/) { return kHidden; }
  RECURRA_INLINE static int width(const Recurrence& /*recurrence*/) { return projected ? kProjection : kHidden; }
};

template <bool kProjected>
struct StepwiseStyle {
  using Math = ExactMath;
  static constexpr bool projected = kProjected;
  static constexpr bool may_save = true;
  static constexpr bool may_clip = true;
  RECURRA_INLINE static int hidden(const Recurrence& recurrence) { return recurrence.hidden; }
  RECURRA_INLINE static int width(const Recurrence& recurrence) {
    return projected ? recurrence.width : recurrence.hidden;
  }
};

// Blocks that follow one another in a row of a tensor. Each gives a cell one of its inputs, or takes one of its
// outputs, from slot kFirst on. A block is as wide as h if kOfH, and else as the cells.
template <int kFirst, int kCount, bool kOfH>
struct Band {
  static constexpr int first = kFirst;
  static constexpr int count = kCount;
  static constexpr bool of_h = kOfH;
};

// All that a pass may read, or write, where there is no projection. One of no blocks is left out.
template <class... Some>
struct Bands {
  template <class Visit>
  RECURRA_INLINE static void for_each(Visit visit) {
    ((Some::count > 0 ? visit(Some{}) : void()), ...);
  }
};

// With a projection, the thread of unit u also keeps element u of the narrower h, if there is one.
template <class Cell, class T, class Style>
class Unit {
 public:
  using Stored = T;
  using V = Wide<T>;
  using State = math::State<Cell, V>;  // or its gradient

  RECURRA_INLINE Unit(const Recurrence& recurrence, int plane, int index)
      : recurrence_(recurrence), plane_(plane), index_(index) {}

  [[nodiscard]] RECURRA_INLINE int plane() const { return plane_; }
  [[nodiscard]] RECURRA_INLINE int index() const { return index_; }
  [[nodiscard]] RECURRA_INLINE int width_of(bool h) const {
    return h ? Style::width(recurrence_) : Style::hidden(recurrence_);
  }
  [[nodiscard]] RECURRA_INLINE bool has_cell() const { return index_ < width_of(false); }
  [[nodiscard]] RECURRA_INLINE bool has_h() const { return index_ < width_of(true); }

  // Zero for a sequence or a unit that does not exist.
  [[nodiscard]] RECURRA_INLINE State begin(unsigned sequence, bool from_carried) const {
    State state = {};
    for_each_state(sequence, [&](const StepRange& range, int s, long long at) {
      if (from_carried) {
        state[s] = static_cast<const V*>(range.carried[s])[at];
      } else if (range.initial[s] != nullptr) {
        state[s] = widen(static_cast<const T*>(range.initial[s])[at]);
      }
    });
    return state;
  }

  RECURRA_INLINE void end(unsigned sequence, const State& state, bool into_carried) const {
    for_each_state(sequence, [&](const StepRange& range, int s, long long at) {
      if (into_carried) {
        static_cast<V*>(range.carried[s])[at] = state[s];
      } else if (range.final[s] != nullptr) {
        static_cast<T*>(range.final[s])[at] = rounded<T>(state[s]);
      }
    });
  }

 protected:
  // Given that the unit has a cell.
  [[nodiscard]] RECURRA_INLINE bool moves_h(Entry entry) const {
    return entry != Entry::none && (!Style::projected || has_h());
  }

  [[nodiscard]] RECURRA_INLINE math::Parameters<V> parameters() const {
    if constexpr (!Style::may_clip) {
      return {float_of(0x7f800000)};
    } else if constexpr (sizeof(V) == sizeof(float)) {
      return {recurrence_.narrow_cell_clip};
    } else {
      return {recurrence_.cell_clip};
    }
  }

 private:
  template <class Function>
  RECURRA_INLINE void for_each_state(unsigned sequence, Function function) const {
    if (sequence >= static_cast<unsigned>(recurrence_.sequences.batch)) return;
    RECURRA_UNROLL
    for (int s = 0; s < Cell::states; ++s) {
      const int width = width_of(s == 0);
      if (index_ < width) function(recurrence_.ranges[plane_], s, static_cast<long long>(sequence) * width + index_);
    }
  }

  const Recurrence& recurrence_;
  int plane_;
  int index_;
};

}  // namespace recurra::gpu
