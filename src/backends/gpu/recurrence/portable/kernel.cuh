// The block and grid strategies for any vendor: all steps in one launch, with the weights in registers.
// Threads meet only at the block's barrier and in the ring, so a wave may have any number of lanes.
#pragma once

#include "backends/gpu/recurrence/backward_unit.cuh"
#include "backends/gpu/recurrence/forward_unit.cuh"
#include "backends/gpu/recurrence/global_io.cuh"
#include "backends/gpu/recurrence/portable/product.cuh"

namespace recurra::gpu::portable {

template <class T, ProductTiling Recurrent, bool kProjected = (Recurrent.tiling.projection > 0)>
struct TeamProjection : TeamProduct<T, projection_product(Recurrent)> {
  RECURRA_INLINE explicit TeamProjection(const PackedMatrix& matrix)
      : TeamProduct<T, projection_product(Recurrent)>(matrix, {1, Recurrent.tiling.hidden}) {}
};
template <class T, ProductTiling Recurrent>
struct TeamProjection<T, Recurrent, false> {
  RECURRA_INLINE explicit TeamProjection(const PackedMatrix& /*matrix*/) {}
};

template <class Cell, class Unit, Tiling S>
class Portable {
  using T = typename Unit::Stored;
  static constexpr ProductTiling kRecurrent = recurrent_product(S, Cell::gates, Unit::is_forward);
  static constexpr bool kProjected = S.projection > 0;
  static constexpr int kWidth = S.width();
  static constexpr int kBlocks = S.blocks();
  static constexpr int kRounds = S.rounds();
  static constexpr int kRoundSequences = S.sequences_a_round();

 public:
  using Arguments = ResidentArguments<typename Unit::Arguments>;
  static constexpr int threads = S.threads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    Portable portable(arguments);
    sync_block();
    if constexpr (Unit::is_forward) {
      portable.run_forward();
    } else {
      portable.run_backward();
    }
    portable.finish();
  }

 private:
  struct CellState {
    int length;
    typename Unit::State state;
    GlobalIo<Unit> io;
    typename Unit::Step step;
  };

  RECURRA_INLINE explicit Portable(const Arguments& arguments)
      : recurrence_(arguments.recurrence),
        recurrent_(arguments.recurrent[plane_index()], {kWidth, 1}),
        projection_(arguments.projection[plane_index()]),
        unit_(recurrence_, plane_index(), static_cast<int>(block_index() % kBlocks) * S.units + own_unit()),
        tile_(block_index() / kBlocks + recurrence_.first_tile) {
    int longest = 0;
    for (int sequence = 0; sequence < S.sequences; ++sequence)
      longest = greatest(longest, length_of(recurrence_.sequences, in_batch(sequence)));
    const StepRange& range = recurrence_.ranges[plane_index()];
    steps_ = greatest(0, least(longest, range.end_step) - range.first_step);
    stride_ = range.reversed == Unit::is_forward ? -1 : 1;
    first_step_ = range.first_step + (stride_ > 0 ? 0 : steps_ - 1);
    for_each_cell([&](CellState& cell, int sequence) {
      cell.length = length_of(recurrence_.sequences, in_batch(sequence));
      cell.state = unit_.begin(in_batch(sequence), recurrence_.resumes);
    });
  }

  RECURRA_INLINE static int own_unit() { return thread_index() % S.units; }
  RECURRA_INLINE static int first_sequence() { return thread_index() / S.units; }
  [[nodiscard]] RECURRA_INLINE unsigned in_batch(int sequence) const { return tile_ * S.sequences + sequence; }
  [[nodiscard]] RECURRA_INLINE bool has_cells() const { return unit_.has_cell() && first_sequence() < kRoundSequences; }

  // Calls function(cell, sequence in the tile) for each of this thread's cells.
  template <class Function>
  RECURRA_INLINE void for_each_cell(Function function) {
    RECURRA_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int sequence = round * kRoundSequences + first_sequence();
      if (has_cells() && sequence < S.sequences) function(cells_[round], sequence);
    }
  }

  // Always just before a product, which can hide the wait for memory.
  RECURRA_INLINE void start_reading(int turn) {
    for_each_cell([&](CellState& cell, int sequence) {
      cell.io.read(recurrence_, unit_, in_batch(sequence), turn < steps_ ? cell.length : 0,
                   first_step_ + turn * stride_);
    });
  }

  RECURRA_INLINE void run_forward() {
    RECURRA_NO_UNROLL
    for (int turn = 0; turn < steps_; ++turn) {
      for_each_cell(
          [&](CellState& cell, int sequence) { recurrent_.publish(turn, sequence, own_unit(), {cell.state[0]}); });
      start_reading(turn);
      recurrent_.run(turn);
      for_each_cell([&](CellState& cell, int sequence) {
        cell.step = unit_.forward(cell.state, cell.io.entry, cell.io.inputs(), recurrent_.take(sequence, own_unit()));
        cell.io.write(recurrence_, unit_, cell.step, true, !kProjected);
        if constexpr (kProjected) projection_.publish(turn, sequence, own_unit(), {cell.step.unprojected});
      });
      if constexpr (kProjected) {
        projection_.run(turn);
        for_each_cell([&](CellState& cell, int sequence) {
          unit_.project(cell.state, cell.io.entry, projection_.take(sequence, own_unit())[0], cell.step);
          cell.io.write(recurrence_, unit_, cell.step, false, true);
        });
      }
    }
  }

  RECURRA_INLINE void run_backward() {
    const auto dh = [&](const CellState& cell) { return unit_.dh(cell.state, cell.io.entry, cell.io.inputs()); };
    BiasSums<Unit> dbias;
    const auto flush_dbias = [&](unsigned turn) {
      if (has_cells())
        dbias.flush(recurrence_, unit_, static_cast<int>(tile_) * kRoundSequences + first_sequence(), turn);
    };
    start_reading(0);
    RECURRA_NO_UNROLL
    for (int turn = 0; turn < steps_; ++turn) {
      if constexpr (kProjected) {
        for_each_cell(
            [&](CellState& cell, int sequence) { projection_.publish(turn, sequence, own_unit(), {dh(cell)}); });
        projection_.run(turn);
      }
      for_each_cell([&](CellState& cell, int sequence) {
        auto doutput = dh(cell);
        if constexpr (kProjected) doutput = projection_.take(sequence, own_unit())[0];
        const auto step = unit_.backward(cell.state, cell.io.entry, cell.io.inputs(), doutput);
        recurrent_.publish(turn, sequence, own_unit(), step.operand);
        cell.io.write(recurrence_, unit_, step);
        dbias.add(step);
      });
      start_reading(turn + 1);
      recurrent_.run(turn);
      for_each_cell([&](CellState& cell, int sequence) { cell.state[0] += recurrent_.take(sequence, own_unit())[0]; });
      if (dbias.is_due(turn)) flush_dbias(turn);
    }
    flush_dbias(steps_);
  }

  RECURRA_INLINE void finish() {
    for_each_cell([&](CellState& cell, int sequence) {
      unit_.end(in_batch(sequence), cell.state, !recurrence_.concludes);
      GlobalIo<Unit>::clear_padding(recurrence_, unit_, in_batch(sequence));
    });
  }

  const typename Unit::Arguments& recurrence_;
  const TeamProduct<T, kRecurrent> recurrent_;
  const TeamProjection<T, kRecurrent> projection_;
  const Unit unit_;
  const unsigned tile_;
  int steps_;  // of the range, up to the end of the tile's longest sequence
  int stride_;
  int first_step_;
  CellState cells_[kRounds] = {};
};

template <Tiling S>
using PortableStyle = ResidentStyle<ExactMath, S.hidden, S.projection, S.saves>;
template <class Cell, class T, Tiling S>
using Forward = Portable<Cell, ForwardUnit<Cell, T, PortableStyle<S>>, S>;
template <class Cell, class T, Tiling S>
using Backward = Portable<Cell, BackwardUnit<Cell, T, PortableStyle<S>>, S>;

}  // namespace recurra::gpu::portable
