// One of a thread's two sequences: the states of its cells, and their rows in global memory.
#pragma once

#include "backends/gpu/recurrence/unit.cuh"
#include "backends/gpu/recurrence/wide/product.cuh"

namespace recurra::gpu::wide {

template <class Unit, Tiling S>
class Sequence {
  using T = typename Unit::Stored;
  using Arguments = typename Unit::Arguments;

 public:
  static constexpr int kWidth = S.vector_units();
  static constexpr int kVectors = S.cells() / kWidth;
  using Vector = Bundle<T, kWidth>;
  using Inputs = Vector[Unit::input_slots];

  // Where the sequence is at some turn.
  struct Stop {
    Position position;
    Entry entry;
  };

  typename Unit::State states[S.cells()];

  RECURRA_INLINE Sequence(const Arguments& arguments, int half)
      : arguments_(arguments), half_(half), length_(length_of(arguments.sequences, in_batch())) {
    RECURRA_UNROLL
    for (int cell = 0; cell < S.cells(); ++cell) states[cell] = unit(cell).begin(in_batch(), arguments.resumes);
  }

  RECURRA_INLINE void end() const {
    RECURRA_UNROLL
    for (int cell = 0; cell < S.cells(); ++cell) unit(cell).end(in_batch(), states[cell], !arguments_.concludes);
    for_each_padding_row(arguments_.sequences, range(), in_batch(), [&](int row) {
      RECURRA_NO_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) write(row, vector, true, [](int /*slot*/) { return Vector{}; });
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

  // Zeros where there are none.
  RECURRA_INLINE void read(const Stop& stop, int vector, Inputs& inputs) const {
    for_each_input(stop, vector, [&](auto band, int block, const T* from, bool exists) {
      Vector& value = inputs[band.first + block];
      value = {};
      if (exists) value = is_aligned(band) ? Vector::at(from) : Vector::anywhere(from);
    });
  }
  RECURRA_INLINE void prefetch(const Stop& stop) const {
    RECURRA_UNROLL
    for (int vector = 0; vector < kVectors; vector += greatest(1, 8 / sizeof(Vector))) {
      for_each_input(stop, vector, [](auto /*band*/, int /*block*/, const T* from, bool exists) {
        if (exists) bring_to_cache(from);
      });
    }
  }

  template <class VectorOfSlot>
  RECURRA_INLINE void write(int row, int vector, bool padding, VectorOfSlot vector_of) const {
    if (row == Position::none || !has(vector)) return;
    Unit::for_each_output(arguments_, plane_index(), row, padding, [&](auto band, T* start) {
      RECURRA_UNROLL
      for (int block = 0; block < band.count; ++block) {
        T* to = start + in_layer(0) + (block * S.hidden + 4 * vector * kWidth);
        const Vector value = vector_of(band.first + block);
        is_aligned(band) ? value.put(to) : value.put_anywhere(to);
      }
    });
  }

 private:
  [[nodiscard]] RECURRA_INLINE const StepRange& range() const { return arguments_.ranges[plane_index()]; }
  [[nodiscard]] RECURRA_INLINE unsigned in_batch() const {
    return (block_index() / S.blocks() + arguments_.first_tile) * S.sequences() + in_tile();
  }

  // Only a band of one block can be a caller's tensor.
  template <class SomeBand>
  [[nodiscard]] RECURRA_INLINE bool is_aligned(SomeBand /*band*/) const {
    return kWidth == 1 || SomeBand::count > 1 || arguments_.aligned;
  }

  template <class Function>
  RECURRA_INLINE void for_each_input(const Stop& stop, int vector, Function function) const {
    Unit::for_each_input(arguments_, plane_index(), stop.position, [&](auto band, const T* start, bool exists) {
      RECURRA_UNROLL
      for (int block = 0; block < band.count; ++block) {
        function(band, block, start + in_layer(0) + (block * S.hidden + 4 * vector * kWidth),
                 exists && stop.entry != Entry::none && has(vector));
      }
    });
  }

  const Arguments& arguments_;
  int half_;
  int length_;
};

}  // namespace recurra::gpu::wide
