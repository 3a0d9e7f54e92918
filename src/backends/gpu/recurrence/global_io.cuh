// The rows that one cell reads and writes in one step, for kernels whose threads read and write global memory
// themselves.
#pragma once

#include "backends/gpu/recurrence/unit.cuh"

namespace recurra::gpu {

// A value on its way from memory. One of 16 bits gets a register to itself, since packing two would wait for both.
template <class T, bool kNarrow = (sizeof(T) == 2)>
struct Arriving {
  T value;

  RECURRA_INLINE void set(T stored) { value = stored; }
  [[nodiscard]] RECURRA_INLINE T get() const { return value; }
};
template <class T>
struct Arriving<T, true> {
  unsigned word;

  RECURRA_INLINE void set(T stored) { word = stored.bits; }
  [[nodiscard]] RECURRA_INLINE T get() const { return {static_cast<unsigned short>(word)}; }
};

template <class Unit>
class GlobalIo {
  using T = typename Unit::Stored;
  using Arguments = typename Unit::Arguments;

 public:
  Entry entry = Entry::none;

  // Starts to read the step's inputs. The step may be any, inside the batch or not.
  RECURRA_INLINE void read(const Arguments& recurrence, const Unit& unit, unsigned sequence, int length, int step) {
    const bool reversed = recurrence.ranges[unit.plane()].reversed;
    const Position at = Position::of(recurrence.sequences, sequence, length, step, reversed);
    entry = at.entry(recurrence.sequences, reversed);
    row_ = at.row;
    stored_ = {};
    if (row_ == Position::none) return;
    Unit::for_each_input(recurrence, unit.plane(), at, [&](auto band, const T* start, bool exists) {
      if (exists) for_each_value(unit, band, [&](int slot, int offset) { stored_[slot].set(start[offset]); });
    });
  }

  // Zeros where the entry is none.
  [[nodiscard]] RECURRA_INLINE typename Unit::Inputs inputs() const {
    typename Unit::Inputs values;
    RECURRA_UNROLL
    for (int slot = 0; slot < Unit::input_slots; ++slot) values[slot] = widen(stored_[slot].get());
    return values;
  }

  // Writes the outputs that are as wide as the cells, those as wide as h, or both.
  RECURRA_INLINE void write(const Arguments& recurrence, const Unit& unit, const typename Unit::Step& step,
                            bool of_cells = true, bool of_h = true) const {
    if (entry == Entry::none) return;
    Unit::for_each_output(recurrence, unit.plane(), row_, false, [&](auto band, T* start) {
      if (band.of_h ? of_h : of_cells)
        for_each_value(unit, band, [&](int slot, int at) { start[at] = rounded<T>(step.outputs[slot]); });
    });
  }

  RECURRA_INLINE static void clear_padding(const Arguments& recurrence, const Unit& unit, unsigned sequence) {
    for_each_padding_row(recurrence.sequences, recurrence.ranges[unit.plane()], sequence, [&](int row) {
      Unit::for_each_output(recurrence, unit.plane(), row, true, [&](auto band, T* start) {
        for_each_value(unit, band, [&](int /*slot*/, int at) { start[at] = T{}; });
      });
    });
  }

 private:
  // Calls function(slot, offset from the band's start).
  template <class SomeBand, class Function>
  RECURRA_INLINE static void for_each_value(const Unit& unit, SomeBand /*band*/, Function function) {
    const int width = unit.width_of(SomeBand::of_h);
    if (unit.index() >= width) return;
    RECURRA_UNROLL
    for (int block = 0; block < SomeBand::count; ++block)
      function(SomeBand::first + block, block * width + unit.index());
  }

  int row_ = Position::none;
  Values<Arriving<T>, Unit::input_slots> stored_ = {};
};

}  // namespace recurra::gpu
