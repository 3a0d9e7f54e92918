// The block, cluster and grid strategies: all steps in one launch, with the weights on chip. They differ in
// how a team's blocks exchange values. A block alone is a team of one, whose messages are stores to its shared memory.
#pragma once

#include "backends/gpu/recurrence/backward_unit.cuh"
#include "backends/gpu/recurrence/forward_unit.cuh"
#include "backends/gpu/recurrence/mma/direct_product.cuh"
#include "backends/gpu/recurrence/mma/producers.cuh"
#include "backends/gpu/recurrence/mma/product.cuh"
#include "backends/gpu/recurrence/mma/staging.cuh"

namespace recurra::gpu::mma {

struct NoProduct {
  RECURRA_INLINE NoProduct(const PackedMatrix& /*matrix*/, int /*rank*/, int /*warp*/) {}
  RECURRA_INLINE static void begin() {}
};

// The warps that compute, as against the producers. Between their use of the staging buffers and the next meeting with
// the producers, they always pass a barrier of their own. The meeting would be enough, but racecheck reports hazards
// without it.
template <class Cell, class Unit, Tiling S>
class Consumers {
  using T = typename Unit::Stored;
  using Arguments = ResidentArguments<typename Unit::Arguments>;
  static constexpr int kRounds = ThreadCoords<S>::rounds;
  static constexpr bool kProjected = S.projection > 0;

 public:
  static constexpr StagingTiling kStaging = staging_of(S, Cell{}, sizeof(T), Unit::is_forward);

  RECURRA_INLINE Consumers(const Arguments& arguments, const ThreadCoords<S>& coords)
      : recurrence_(arguments.recurrence),
        coords_(coords),
        recurrent_(arguments.recurrent[plane_index()], coords.rank, coords.warp),
        projection_(arguments.projection[plane_index()], coords.rank, coords.warp),
        unit_(recurrence_, plane_index(), coords.unit()),
        staging_(coords) {
    for_each_cell([&](int round) { states_[round] = unit_.begin(coords.in_batch(round), recurrence_.resumes); });
  }

  RECURRA_INLINE void run() {
    recurrent_.begin();
    projection_.begin();
    if constexpr (Unit::is_forward) {
      run_forward();
    } else {
      run_backward();
    }
    for_each_cell([&](int round) { unit_.end(coords_.in_batch(round), states_[round], !recurrence_.concludes); });
  }

 private:
  static constexpr ProductTiling kRecurrent = recurrent_product(kStaging, Cell::gates, Unit::is_forward);

  template <class Function>
  RECURRA_INLINE void for_each_cell(Function function) const {
    if (coords_.has_cells()) coords_.for_each_round(function);
  }

  RECURRA_INLINE void run_forward() {
    const auto publish_h = [&](unsigned turn, int round) { recurrent_.publish(turn, round, {states_[round][0]}); };
    for_each_cell([&](int round) { publish_h(0, round); });
    recurrent_.send_inputs(0);

    unsigned turn = 0;
    RECURRA_NO_UNROLL
    for (; turn < static_cast<unsigned>(coords_.steps); ++turn) {
      recurrent_.await_inputs(turn);
      recurrent_.multiply_inputs(turn);
      // The product's barrier within the block serves as the meeting with the producers, where one is due.
      if (turn % S.burst == 0) {
        coords_.meet_block();
      } else {
        recurrent_.meet();
      }
      typename Unit::Step steps[kRounds];
      for_each_cell([&](int round) {
        steps[round] = unit_.forward(states_[round], staging_.entry(turn, round), staging_.inputs(turn, round),
                                     recurrent_.take(turn, round));
      });
      if constexpr (kProjected) {
        for_each_cell([&](int round) { projection_.publish(turn, round, {steps[round].unprojected}); });
        projection_.await_inputs(turn);
        projection_.multiply_inputs(turn);
        projection_.await_sums(turn);
        for_each_cell([&](int round) {
          unit_.project(states_[round], staging_.entry(turn, round), projection_.take(turn, round)[0], steps[round]);
        });
      }
      for_each_cell([&](int round) { publish_h(turn + 1, round); });
      recurrent_.send_inputs(turn + 1);
      for_each_cell([&](int round) { staging_.leave(turn, round, steps[round]); });
      // In a block or a grid, await_inputs() is the consumers' barrier between staging and the next meeting.
      if ((S.direct || (S.blocks() > 1 && !S.grid)) && (turn + 1) % S.burst == 0) sync_first_warps<S.warps>();
    }
    sync_first_warps<S.warps>();
    coords_.meet_block();
    recurrent_.await_inputs(turn);
  }

  // Only in true float32 would the error of the biases' sums show, if they did not leave from time to time.
  RECURRA_INLINE void run_backward() {
    BiasSums<Unit> dbias;
    const auto steps = static_cast<unsigned>(coords_.steps);
    coords_.meet_block();
    unsigned turn = 0;
    RECURRA_NO_UNROLL
    do {
      const unsigned first = turn;
      RECURRA_NO_UNROLL
      while (turn < steps) {
        step_backward(turn, dbias);
        if (dbias.is_due(turn++) && S.split) break;
      }
      const int part = static_cast<int>(coords_.tile) * ThreadCoords<S>::sequences_a_round + coords_.first_sequence;
      if (coords_.has_cells() && unit_.has_cell()) dbias.flush(recurrence_, unit_, part, first);
    } while (S.split && turn < steps);
  }

  template <class Sums>
  RECURRA_INLINE void step_backward(unsigned turn, Sums& dbias) {
    const auto dh = [&](int round) {
      return unit_.dh(states_[round], staging_.entry(turn, round), staging_.inputs(turn, round));
    };
    if constexpr (kProjected) {
      for_each_cell([&](int round) { projection_.publish(turn, round, {dh(round)}); });
      projection_.send_inputs(turn);
      projection_.await_inputs(turn);
      projection_.multiply_inputs(turn);
      projection_.await_sums(turn);
    }
    typename Unit::Step steps[kRounds];
    for_each_cell([&](int round) {
      float doutput = dh(round);
      if constexpr (kProjected) doutput = projection_.take(turn, round)[0];
      steps[round] = unit_.backward(states_[round], staging_.entry(turn, round), staging_.inputs(turn, round), doutput);
    });
    for_each_cell([&](int round) {
      recurrent_.publish(turn, round, steps[round].operand);
      staging_.leave(turn, round, steps[round]);
      dbias.add(steps[round]);
    });
    recurrent_.meet();
    recurrent_.multiply_inputs(turn);
    recurrent_.await_sums(turn, (turn + 1) % S.burst == 0 || turn + 1 == static_cast<unsigned>(coords_.steps));
    for_each_cell([&](int round) { states_[round][0] += recurrent_.take(turn, round)[0]; });
  }

  const typename Unit::Arguments& recurrence_;
  const ThreadCoords<S>& coords_;
  const Either<S.direct, DirectProduct<T, kRecurrent>, TeamProduct<T, kRecurrent>> recurrent_;
  const Either<kProjected, TeamProduct<T, projection_product(kRecurrent)>, NoProduct> projection_;
  const Unit unit_;
  const Staging<Unit, kStaging> staging_;
  typename Unit::State states_[kRounds] = {};
};

template <class Cell, class Unit, Tiling S>
struct Resident {
  using Arguments = ResidentArguments<typename Unit::Arguments>;
  static constexpr int threads = (S.warps + kProducerWarps) * kLanes;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    using Work = Consumers<Cell, Unit, S>;
    if (warp_index() >= S.warps) {
      if constexpr (S.registers > 0) lower_registers<kProducerRegisters>();
      const ThreadCoords<S> coords(arguments.recurrence);
      coords.meet_cluster();
      run_producers<Unit, Work::kStaging>(arguments.recurrence, coords);
      coords.meet_cluster();
    } else {
      if constexpr (S.registers > 0) raise_registers<S.registers>();
      const ThreadCoords<S> coords(arguments.recurrence);
      Work consumers(arguments, coords);
      coords.meet_cluster();
      consumers.run();
      coords.meet_cluster();
    }
  }
};

template <Tiling S>
using TensorStyle = ResidentStyle<Either<S.split, ExactMath, FastMath>, S.hidden, S.projection, S.saves>;
template <class Cell, class T, Tiling S>
using Forward = Resident<Cell, ForwardUnit<Cell, T, TensorStyle<S>>, S>;
template <class Cell, class T, Tiling S>
using Backward = Resident<Cell, BackwardUnit<Cell, T, TensorStyle<S>>, S>;

}  // namespace recurra::gpu::mma
