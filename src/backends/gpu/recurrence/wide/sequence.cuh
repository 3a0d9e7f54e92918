// One of a thread's two sequences: the states of its cells, and their rows in global memory.
#pragma once

#include "backends/gpu/recurrence/unit.cuh"
#include "backends/gpu/recurrence/wide/product.cuh"

namespace recurra::gpu::wide {

// `kAligned` says that the caller's tensors start on 16 bytes.
template <class Unit, Tiling S, bool kAligned>
class Sequence {
  using T = typename Unit::Stored;
  using Arguments = typename Unit::Arguments;

 public:
  static constexpr int kWidth = S.vector;
  static constexpr int kVectors = S.cells() / kWidth;
  using Vector = Bundle<T, kWidth>;
  using Inputs = Vector[Unit::input_slots];
  using Outputs = Vector[Unit::output_slots];

  // Where the sequence is at some turn.
  struct Stop {
    Position position;
    Entry entry;
  };

  typename Unit::State states[S.cells()];

  RECURRA_INLINE Sequence(const Arguments& arguments, int half)
      : arguments_(arguments), half_(half), length_(length_of(arguments.sequences, in_batch())) {
    for_each_cell([&](const Unit& unit, int cell) { states[cell] = unit.begin(in_batch(), arguments.resumes); });
  }

  RECURRA_INLINE void end() const {
    for_each_cell([&](const Unit& unit, int cell) { unit.end(in_batch(), states[cell], !arguments_.concludes); });
    for_each_padding_row(arguments_.sequences, range(), in_batch(), [&](int row) {
      RECURRA_NO_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) write(targets(row, true), vector, {});
    });
  }

  RECURRA_INLINE static int in_block(int cell) { return S.unit_of(thread_index() % 4, cell); }
  RECURRA_INLINE static int in_layer(int cell) { return Product<T, S>::rank() * S.units + in_block(cell); }
  RECURRA_INLINE static bool has(int vector) {
    return S.blocks() * S.units == S.hidden || in_layer(vector * kWidth) < S.hidden;
  }
  [[nodiscard]] RECURRA_INLINE Unit unit(int cell) const { return Unit(arguments_, plane_index(), in_layer(cell)); }
  [[nodiscard]] RECURRA_INLINE int in_tile() const {
    return thread_index() / 32 * 16 + thread_index() % 32 / 4 + 8 * half_;
  }

  [[nodiscard]] RECURRA_INLINE Stop stop_at(unsigned turn) const {
    const bool exists = turn < static_cast<unsigned>(range().end_step - range().first_step);
    const unsigned step =
        range().reversed == Unit::is_forward ? range().end_step - 1 - turn : range().first_step + turn;
    const Position at = Position::of(arguments_.sequences, in_batch(), exists ? length_ : 0, step, range().reversed);
    return {at, at.entry(arguments_.sequences, range().reversed)};
  }

  // Where each band of a row has the thread's first unit, by its first slot; null if it is not to be touched.
  using Sources = Values<const T*, Unit::input_slots>;
  using Targets = Values<T*, Unit::output_slots>;

  [[nodiscard]] RECURRA_INLINE Sources sources(const Stop& stop) const {
    Sources all = {};
    Unit::for_each_input(arguments_, plane_index(), stop.position, [&](auto band, const T* start, bool exists) {
      all[band.first] = exists && stop.entry != Entry::none ? start + in_layer(0) : nullptr;
    });
    return all;
  }
  [[nodiscard]] RECURRA_INLINE Targets targets(int row, bool padding) const {
    Targets all = {};
    Unit::for_each_output(arguments_, plane_index(), row, padding, [&](auto band, T* start) {
      all[band.first] = row != Position::none ? start + in_layer(0) : nullptr;
    });
    return all;
  }

  // Zeros where there are none.
  RECURRA_INLINE static void read(const Sources& sources, int vector, Inputs& inputs) {
    for_each_slot<typename Unit::InputBands>(sources, vector, [&](int slot, const T* from, bool exists, bool whole) {
      inputs[slot] = {};
      if (exists) inputs[slot] = whole ? Vector::at(from) : Vector::anywhere(from);
    });
  }
  RECURRA_INLINE static void prefetch(const Sources& sources) {
    RECURRA_UNROLL
    for (int vector = 0; vector < kVectors; vector += greatest(1, 16 / (kWidth * sizeof(T)))) {
      for_each_slot<typename Unit::InputBands>(sources, vector, [](int, const T* from, bool exists, bool) {
        if (exists) bring_to_cache(from);
      });
    }
  }
  RECURRA_INLINE static void write(const Targets& targets, int vector, const Outputs& outputs) {
    for_each_slot<typename Unit::OutputBands>(targets, vector, [&](int slot, T* to, bool exists, bool whole) {
      if (exists) whole ? outputs[slot].put(to) : outputs[slot].put_anywhere(to);
    });
  }
  RECURRA_INLINE static void gather(const typename Unit::Step (&steps)[kWidth], Outputs& outputs) {
    RECURRA_UNROLL
    for (int slot = 0; slot < Unit::output_slots; ++slot)
      outputs[slot] = Vector::of([&](int i) { return steps[i].outputs[slot]; });
  }

 private:
  [[nodiscard]] RECURRA_INLINE const StepRange& range() const { return arguments_.ranges[plane_index()]; }
  [[nodiscard]] RECURRA_INLINE unsigned in_batch() const {
    return (block_index() / S.blocks() + arguments_.first_tile) * S.sequences() + in_tile();
  }

  // Pinned, or the compiler would hold all addresses from the first step to the last.
  template <class Function>
  RECURRA_INLINE void for_each_cell(Function function) const {
    const int first = pinned(in_layer(0));
    RECURRA_UNROLL
    for (int cell = 0; cell < S.cells(); ++cell)
      function(Unit(arguments_, plane_index(), first + S.unit_of(0, cell)), cell);
  }

  // Calls function(slot, place, whether it exists, whether it is aligned). A caller's tensor is a band of one block.
  template <class Bands, class Starts, class Function>
  RECURRA_INLINE static void for_each_slot(const Starts& starts, int vector, Function function) {
    Bands::for_each([&](auto band) {
      RECURRA_UNROLL
      for (int block = 0; block < band.count; ++block) {
        function(band.first + block, starts[band.first] + (block * S.hidden + 4 * vector * kWidth),
                 starts[band.first] != nullptr && has(vector), kAligned || band.count > 1);
      }
    });
  }

  const Arguments& arguments_;
  int half_;
  int length_;
};

}  // namespace recurra::gpu::wide
