// Small layers: a block of a few warps runs one sequence through all steps of a few layers, with unrounded products. A
// tick has two phases, each of which ends at a barrier of the product and cell warps:
//
//                 product warps           cell warps
//   first phase   the recurrent product   take this tick's inputs, and hand on the last tick's outputs
//   second phase  the next tick's feed    add up the recurrent sums, run the cell, and publish the next operand
//
// The producer warps join that barrier before each burst of ticks, and after the last. By then the burst's inputs have
// landed, and the outputs of the burst before the previous one have left.
#pragma once

#include "backends/gpu/recurrence/forward_unit.cuh"
#include "backends/gpu/recurrence/warp/cells.cuh"
#include "backends/gpu/recurrence/warp/producer.cuh"
#include "backends/gpu/recurrence/warp/relay.cuh"

namespace recurra::gpu::warp {

template <class Cell, class Unit, Tiling S>
class Small {
  using T = typename Unit::Stored;
  using V = typename Unit::V;
  static constexpr Layout kLayout = {
      S, Unit::is_forward, Cell::gates, {Unit::input_slots, Unit::output_slots}, sizeof(T)};
  static constexpr int kProductWarps = kLayout.product_threads() / kLanes;
  static constexpr int kChainWarps = kProductWarps + kLayout.cell_threads() / kLanes;

 public:
  using Arguments = UnpackedArguments<typename Unit::Arguments>;
  static constexpr int threads = kLayout.threads();

  // Each role has its own loop, and so needs no registers for the others.
  RECURRA_INLINE static void run(const Arguments& arguments) {
    constexpr int operands = kLayout.sums_at();
    for (int i = thread_index(); i < operands; i += threads) *in_shared<V>(i) = 0;
    const int warp = warp_index();
    const Schedule<kLayout> schedule(arguments.recurrence);
    if constexpr (S.blocks > 1) Relay<kLayout>::open();
    sync_block();
    if (warp < kProductWarps) {
      if constexpr (S.product_registers > 0) raise_registers<S.product_registers>();
      const Products<T, kLayout> products(arguments);
      run_ticks(schedule.ticks(), products);
      return;
    }
    if constexpr (S.other_registers > 0) lower_registers<S.other_registers>();
    if (warp < kChainWarps) {
      Cells<Unit, kLayout> cells(arguments.recurrence, thread_index() - kProductWarps * kLanes);
      run_ticks(schedule.ticks(), cells);
      cells.finish(schedule.ticks());
    } else if (sizeof(VectorFor<S.hidden * sizeof(T)>) <= sizeof(T) || arguments.recurrence.aligned) {
      produce<VectorFor<S.hidden * sizeof(T)>>(arguments.recurrence, schedule, warp - kChainWarps);
    } else {
      produce<VectorFor<sizeof(T)>>(arguments.recurrence, schedule, warp - kChainWarps);
    }
  }

 private:
  RECURRA_INLINE static void meet_block() { sync_roles<threads / kLanes>(); }
  RECURRA_INLINE static void meet_chain() { sync_first_roles<kChainWarps>(); }
  RECURRA_INLINE static void meet(bool block) { block ? meet_block() : meet_chain(); }

  // Each role jumps back where the other has the chain's work.
  RECURRA_INLINE static void run_ticks(unsigned ticks, const Products<T, kLayout>& products) {
    RECURRA_NO_UNROLL
    for (unsigned tick = 0; tick < ticks; ++tick) {
      meet(tick % S.burst == 0);
      products.first_phase();
      meet_chain();
      products.second_phase();
    }
    meet_block();
  }

  RECURRA_INLINE static void run_ticks(unsigned ticks, Cells<Unit, kLayout>& cells) {
    meet_block();
    RECURRA_NO_UNROLL
    for (unsigned tick = 0; tick < ticks;) {
      cells.begin_burst(tick);
      const unsigned end = ticks - tick < S.burst ? ticks : tick + S.burst;
      RECURRA_NO_UNROLL
      do {
        cells.first_phase();
        meet_chain();
        cells.second_phase();
        meet(++tick == end);
      } while (tick < end);
    }
  }

  // Warps past the last layer's only fill a group of four.
  template <class Vector>
  RECURRA_INLINE static void produce(const typename Unit::Arguments& recurrence, const Schedule<kLayout>& schedule,
                                     int layer) {
    const Producer<Unit, kLayout, Vector> producer(recurrence, schedule, layer);
    const unsigned bursts = (schedule.ticks() + (S.burst - 1)) / S.burst;
    RECURRA_NO_UNROLL
    for (unsigned burst = 0;; ++burst) {
      if (layer < S.layers) {
        const Entry entry = burst < bursts ? producer.request(burst * S.burst) : Entry::none;
        if constexpr (S.blocks > 1) {
          if (burst < bursts) Relay<kLayout>::invite();
          if (burst >= 2) Relay<kLayout>::pass_on(burst - 2);
        }
        if (burst >= 2) producer.store((burst - 2) * S.burst);
        producer.land(burst * S.burst, entry);
        if constexpr (S.blocks > 1) {
          if (burst < bursts) Relay<kLayout>::await(burst);
        }
      }
      if (burst > bursts) break;
      meet_block();
    }
  }
};

template <Tiling S>
using Style = ResidentStyle<Either<S.fast, FastMath, ExactMath>, S.hidden, 0, S.saves, S.clips>;
template <class Cell, class T, Tiling S>
using Forward = Small<Cell, ForwardUnit<Cell, T, Style<S>>, S>;
template <class Cell, class T, Tiling S>
using Backward = Small<Cell, BackwardUnit<Cell, T, Style<S>>, S>;

}  // namespace recurra::gpu::warp
