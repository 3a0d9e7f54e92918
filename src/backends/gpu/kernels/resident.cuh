// The block and cluster strategies: all steps of a sweep in one launch, with the weights on chip. A block alone is a
// cluster of one, whose messages are stores to its own shared memory.
#pragma once

#include "backends/gpu/kernels/backward_unit.cuh"
#include "backends/gpu/kernels/forward_unit.cuh"
#include "backends/gpu/kernels/resident_product.cuh"
#include "backends/gpu/kernels/seat.cuh"

namespace recurra::gpu {

struct NoProduct {
  RECURRA_INLINE NoProduct(const PackedMatrix& /*matrix*/, int /*rank*/, int /*warp*/) {}
};

template <class T, ProductTiling Recurrent, bool kProjected = (Recurrent.tiling.projection > 0)>
struct ProjectionOf {
  using Type = NoProduct;
};
template <class T, ProductTiling Recurrent>
struct ProjectionOf<T, Recurrent, true> {
  using Type = ResidentProduct<T, projection_product(Recurrent)>;
};

template <class Product>
RECURRA_INLINE void complete(const Product& product, unsigned turn) {
  product.await_inputs(turn);
  product.multiply_inputs(turn);
  product.await_sums(turn);
}

template <class Cell, class T, Tiling S>
struct ResidentForward {
  using Arguments = ResidentArguments<ForwardRecurrence>;
  using Style = ResidentStyle<S.hidden, S.projection>;
  using Unit = ForwardUnit<Cell, T, Style>;
  static constexpr int threads = S.warps * kLanes;
  static constexpr ProductTiling kRecurrent = recurrent_product(S, Cell::gates, Operand<T>::scaled, true);

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const auto& recurrence = arguments.recurrence;
    const Seat<S> seat;
    const ResidentProduct<T, kRecurrent> recurrent(arguments.recurrent[plane_index()], seat.rank, seat.warp);
    const typename ProjectionOf<T, kRecurrent>::Type projection(arguments.projection[plane_index()], seat.rank,
                                                                seat.warp);
    const Unit unit(recurrence, seat.unit());
    const Prefetcher prefetch = unit.prefetcher();
    Walk<true> walk(recurrence.sequences, recurrence.sweeps[plane_index()], seat.longest(recurrence.sequences));

    typename Unit::Lane lanes[Seat<S>::rounds] = {};
    typename Unit::Step steps[Seat<S>::rounds];
    const auto for_each_lane = [&](auto function) { seat.for_each_round([&](int round) { function(lanes[round]); }); };
    const auto fetch = [&](const Moment& moment) {
      for_each_lane([&](auto& lane) { unit.fetch(lane, moment); });
      if (unit.has_resets()) for_each_lane([&](auto& lane) { unit.fetch_reset(lane, moment); });
    };
    const auto publish_h = [&](unsigned turn) {
      seat.for_each_round([&](int round) { recurrent.publish(turn, round, {lanes[round].state[0]}); });
    };
    const auto see_to_memory = [&](const Moment& now) {
      fetch(walk.moment<1>());
      for_each_lane([&](auto& lane) { prefetch(lane, walk.moment<Walk<true>::lookahead>()); });
      if (recurrence.saves) seat.for_each_round([&](int round) { unit.save(lanes[round], now, steps[round]); });
      if (unit.has_cell_states()) for_each_lane([&](auto& lane) { unit.store_cell_state(lane, now); });
    };

    seat.for_each_round([&](int round) { unit.begin(lanes[round], seat.in_batch(round), recurrence.resumes); });
    fetch(walk.first());
    seat.meet();
    publish_h(0);

    unsigned turn = 0;
    RECURRA_NO_UNROLL
    for (; !walk.done(); walk.advance(), ++turn) {
      const Moment now = walk.moment<0>();
      complete(recurrent, turn);
      seat.for_each_round(
          [&](int round) { steps[round] = unit.advance(lanes[round], now, recurrent.take(turn, round)); });
      if constexpr (Style::projected) {
        seat.for_each_round([&](int round) { projection.publish(turn, round, {steps[round].state[0]}); });
        projection.await_inputs(turn);
        projection.multiply_inputs(turn);
        see_to_memory(now);
        projection.await_sums(turn);
        seat.for_each_round([&](int round) { unit.project(lanes[round], now, projection.take(turn, round)[0]); });
      }
      publish_h(turn + 1);
      // While h is on its way.
      if constexpr (!Style::projected) see_to_memory(now);
      for_each_lane([&](auto& lane) { unit.store_h(lane, now); });
    }

    for_each_lane([&](auto& lane) {
      unit.end(lane, !recurrence.concludes);
      unit.clear_padding(lane);
    });
    recurrent.await_inputs(turn);
    seat.meet();
  }
};

template <class Cell, class T, Tiling S>
struct ResidentBackward {
  using Arguments = ResidentArguments<BackwardRecurrence>;
  using Style = ResidentStyle<S.hidden, S.projection>;
  using Unit = BackwardUnit<Cell, T, Style>;
  static constexpr int threads = S.warps * kLanes;
  static constexpr ProductTiling kRecurrent = recurrent_product(S, Cell::gates, Operand<T>::scaled, false);
  static constexpr bool kSendsSums = kRecurrent.sends_sums();

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const auto& recurrence = arguments.recurrence;
    const Seat<S> seat;
    const ResidentProduct<T, kRecurrent> recurrent(arguments.recurrent[plane_index()], seat.rank, seat.warp);
    const typename ProjectionOf<T, kRecurrent>::Type projection(arguments.projection[plane_index()], seat.rank,
                                                                seat.warp);
    const Unit unit(recurrence, seat.unit());
    const Prefetcher prefetch = unit.prefetcher();
    Walk<false> walk(recurrence.sequences, recurrence.sweeps[plane_index()], seat.longest(recurrence.sequences));

    typename Unit::Lane lanes[Seat<S>::rounds] = {};
    typename Unit::Step steps[Seat<S>::rounds];
    Values<float, Unit::slots> dbias = {};
    const auto for_each_lane = [&](auto function) { seat.for_each_round([&](int round) { function(lanes[round]); }); };
    const auto fetch = [&](const Moment& moment) {
      for_each_lane([&](auto& lane) { unit.fetch(lane, moment); });
      if (unit.has_h0()) for_each_lane([&](auto& lane) { unit.fetch_h0(lane, moment); });
      if (unit.has_resets()) for_each_lane([&](auto& lane) { unit.fetch_reset(lane, moment); });
      if (unit.has_cell_states()) for_each_lane([&](auto& lane) { unit.fetch_cell_state(lane, moment); });
    };
    const auto see_to_memory = [&](const Moment& now) {
      fetch(walk.moment<1>());
      seat.for_each_round([&](int round) {
        prefetch(lanes[round], walk.moment<Walk<false>::lookahead>());
        unit.store_step(lanes[round], now, steps[round]);
        RECURRA_UNROLL
        for (int k = 0; k < Unit::slots; ++k) dbias[k] += steps[round].dgates[k];
      });
    };

    seat.for_each_round([&](int round) { unit.begin(lanes[round], seat.in_batch(round), recurrence.resumes); });
    fetch(walk.first());
    seat.meet();

    RECURRA_NO_UNROLL
    for (unsigned turn = 0; !walk.done(); walk.advance(), ++turn) {
      const Moment now = walk.moment<0>();
      if constexpr (Style::projected) {
        seat.for_each_round([&](int round) {
          const float dh = unit.dh(lanes[round], now);
          projection.publish(turn, round, {dh});
          unit.store_dh(lanes[round], now, dh);
        });
        complete(projection, turn);
      }
      seat.for_each_round([&](int round) {
        if constexpr (Style::projected) {
          steps[round] = unit.retreat(lanes[round], now, projection.take(turn, round)[0]);
        } else {
          steps[round] = unit.retreat(lanes[round], now, unit.dh(lanes[round], now));
        }
      });
      seat.for_each_round([&](int round) { recurrent.publish(turn, round, steps[round].operand); });

      // A cluster sees to memory while its sums are on their way. A block has only its product to hide loads behind.
      recurrent.await_inputs(turn);
      if constexpr (!kSendsSums) see_to_memory(now);
      recurrent.multiply_inputs(turn);
      if constexpr (kSendsSums) see_to_memory(now);
      recurrent.await_sums(turn);
      seat.for_each_round([&](int round) { lanes[round].state[0] += recurrent.take(turn, round)[0]; });
    }

    for_each_lane([&](auto& lane) {
      unit.end(lane, !recurrence.concludes);
      unit.clear_padding(lane);
    });
    if (seat.has_cells() && unit.has_cell()) {
      const int part = static_cast<int>(seat.tile) * Seat<S>::sequences_a_round + seat.first_sequence;
      RECURRA_UNROLL
      for (int k = 0; k < Unit::slots; ++k) unit.dbias(part, k) = dbias[k];
    }
    seat.meet();
  }
};

}  // namespace recurra::gpu
