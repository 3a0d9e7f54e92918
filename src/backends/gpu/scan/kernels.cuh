// The kernels that run a generated cell. writer.cpp makes their `Cell`, and resident.cpp their `Plan`.
#pragma once

#include "backends/gpu/scan/products.cuh"

namespace recurra::gpu::scan {

// The segments of a step from kStage on, with the products between them.
template <class Plan, int kStage = 0, bool kIsLast = kStage == Plan::kStages>
class Segments {
  using Exchange = typename Plan::template Exchange<Plan::stages[kStage]>;

 public:
  RECURRA_INLINE void load(const void* packed) {
    products_.load(packed, kStage);
    later_.load(packed);
  }

  template <class Cell>
  RECURRA_INLINE void run(Cell& cell, const typename Cell::Seat& at, int turn, bool owns, unsigned steps_done) const {
    if (owns) cell.template run<kStage>(at, turn);
    products_.run(Exchange(at.arguments.ring, kStage, steps_done));
    later_.run(cell, at, turn, owns, steps_done);
  }

 private:
  Products<Plan::team, Plan::stages[kStage], Exchange> products_;
  Segments<Plan, kStage + 1> later_;
};

template <class Plan, int kStage>
class Segments<Plan, kStage, true> {
 public:
  RECURRA_INLINE void load(const void* /*packed*/) {}

  template <class Cell>
  RECURRA_INLINE void run(Cell& cell, const typename Cell::Seat& at, int turn, bool owns, unsigned /*done*/) const {
    if (owns) cell.template run<kStage>(at, turn);
  }
};

// One launch takes all steps. See tiling.hpp.
template <class Cell, class Plan>
struct Resident {
  using Seat = typename Cell::Seat;
  using Arguments = typename Seat::Arguments;
  using V = typename Cell::V;
  static constexpr TeamTiling T = Plan::team;
  static constexpr int threads = T.threads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const int rank = static_cast<int>(block_index() % T.blocks);
    copy_table(rank);
    Segments<Plan> segments;
    segments.load(arguments.weights);
    Plan::sync_team();
    const int row = own_thread<threads>() / Seat::threads;
    const bool owns = T.blocks * T.owned == T.sequences || rank * T.owned < T.sequences;
    unsigned steps_done = 0;
    RECURRA_NO_UNROLL
    for (long long tile = block_index() / T.blocks; tile * T.sequences < arguments.batch;
         tile += block_count() / T.blocks) {
      const int own = rank * T.owned + row;
      Seat at(arguments, threads, tile * T.sequences + own, own_thread<Seat::threads>(), own < T.sequences);
      at.results = at.operands = at.board = &place_as<V>(shared_memory() + row * T.row_bytes);
      at.totals = &place_as<V>(shared_memory() + T.totals_at);
      Cell cell;
      cell.begin(at);
      for_each_step(cell, at, [&](int turn) {
        // The step before has read its board, and this step's inputs are fetched, so that outputs may overwrite them.
        sync_block();
        segments.run(cell, at, turn, owns, steps_done++);
      });
      cell.end(at);
    }
    Plan::sync_team();
  }

 private:
  RECURRA_INLINE static void copy_table(int rank) {
    int* table = &place_as<int>(shared_memory() + T.table_at);
    for (int i = thread_index(); i < T.common_entries + T.own_entries; i += threads)
      table[i] = Plan::table()[i < T.common_entries ? i : i + rank * T.own_entries];
    sync_block();
  }
};

// Sequences lie side by side over the whole launch.
template <class Cell, int kThreads>
RECURRA_INLINE typename Cell::Seat seat_in_launch(const typename Cell::Seat::Arguments& arguments) {
  const long long thread = static_cast<long long>(block_index()) * kThreads + thread_index();
  return {arguments, kThreads, thread / Cell::Seat::threads, static_cast<int>(thread % Cell::Seat::threads)};
}

// For a cell whose units never meet: a thread takes one of them through all steps.
template <class Cell, int kThreads>
struct Apart {
  using Arguments = typename Cell::Seat::Arguments;
  static constexpr int threads = kThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    auto at = seat_in_launch<Cell, kThreads>(arguments);
    Cell cell;
    cell.begin(at);
    for_each_step(cell, at, [&](int turn) { cell.template run<0>(at, turn); });
    cell.end(at);
  }
};

// A launch runs from one stage's GEMMs to the next's. The first segment of a step goes with the last of the one before.
template <class Cell, int kThreads, int kBoard, int kOperands, int kResults>
struct Stepwise {
  using Seat = typename Cell::Seat;
  using Arguments = typename Seat::Arguments;
  using V = typename Cell::V;
  static constexpr int threads = kThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    Seat at = seat_in_launch<Cell, kThreads>(arguments);
    at.board = element<V>(arguments.board, kBoard, at.sequence, 0);
    at.operands = element<typename Seat::Operand>(arguments.operands, kOperands, at.sequence, 0);
    at.results = element<V>(arguments.results, kResults, at.sequence, 0);
    at.totals = &place_as<V>(shared_memory());
    Cell cell;
    if (arguments.segment == 0 && arguments.step == 0) cell.begin(at);
    if (Cell::kStages > 0 && arguments.segment == 0 && arguments.step > 0) {
      at.go_to(arguments.step - 1, 0);
      cell.template run<Cell::kStages>(at, 0);
      sync_block();
    }
    if (arguments.step == arguments.steps) return cell.end(at);
    at.go_to(arguments.step, 0);
    run_segment<0>(cell, at);
  }

 private:
  template <int kSegment>
  RECURRA_INLINE static void run_segment(Cell& cell, const Seat& at) {
    if (at.arguments.segment == kSegment) cell.template run<kSegment>(at, 0);
    if constexpr (kSegment + 1 < Cell::kStages) run_segment<kSegment + 1>(cell, at);
  }
};

}  // namespace recurra::gpu::scan
