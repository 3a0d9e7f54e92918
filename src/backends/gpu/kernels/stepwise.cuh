// The stepwise strategy: the host alternates these kernels with the library's products. A thread runs one unit of one
// sequence for one phase of one step, and the state is carried in memory.
#pragma once

#include "backends/gpu/kernels/backward_unit.cuh"
#include "backends/gpu/kernels/forward_unit.cuh"

namespace recurra::gpu {

// Calls function(unit, lane, moment, at) with the lane's state loaded, and stores the state. `at` finds the unit's
// element, in the given block, of the lane's row of a matrix with one row a sequence.
template <class Unit, class Arguments, class Function>
RECURRA_INLINE void for_each_lane(const Arguments& arguments, Function function) {
  const auto& recurrence = arguments.recurrence;
  const Sweep& sweep = recurrence.sweeps[plane_index()];
  const StepPhase phase = arguments.phase;
  Moment now = Moment::at(recurrence.sequences, arguments.steps[plane_index()], sweep.reversed);
  // One direction may have more steps in a sweep than the other.
  const bool stepping = phase == StepPhase::cell || phase == StepPhase::projection;
  if (!stepping || now.step < sweep.first_step || now.step >= sweep.end_step) now.step = Moment::never;

  for_each_item(static_cast<long long>(recurrence.sequences.batch) * recurrence.hidden, [&](long long item) {
    const int sequence = static_cast<int>(item / recurrence.hidden);
    const int index = static_cast<int>(item % recurrence.hidden);
    const Unit unit(recurrence, index);
    typename Unit::Lane lane = {};
    unit.begin(lane, sequence, phase != StepPhase::begin || recurrence.resumes);
    unit.fetch(lane, now);
    if (unit.has_resets()) unit.fetch_reset(lane, now);
    function(unit, lane, now, [&]<class Stored>(Stored /*type*/, const Rows& rows, int block) -> Stored& {
      return *element<Stored>(rows, sequence, block * recurrence.hidden + index);
    });
    if (phase == StepPhase::end) unit.clear_padding(lane);
    unit.end(lane, phase != StepPhase::end || !recurrence.concludes);
  });
}

// A step is the recurrent product and the cell; with a projection, then its product and its phase.
template <class Cell, class T, bool kProjected>
struct StepwiseForward {
  using Arguments = StepwiseArguments<ForwardRecurrence>;
  using Unit = ForwardUnit<Cell, T, StepwiseStyle<kProjected>>;
  using V = Wide<T>;
  static constexpr int threads = kPlainThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const StepPhase phase = arguments.phase;
    for_each_lane<Unit>(arguments, [&](const Unit& unit, auto& lane, const Moment& now, auto at) {
      if (phase == StepPhase::cell) {
        math::Gates<Cell, V> product;
        RECURRA_UNROLL
        for (int g = 0; g < Cell::gates; ++g) product[g] = at(V{}, arguments.result, g);
        const auto step = unit.advance(lane, now, product);
        if (arguments.recurrence.saves) unit.save(lane, now, step);
        if (unit.has_cell_states()) unit.store_cell_state(lane, now);
        if constexpr (kProjected) {
          at(T{}, arguments.projection_operand, 0) = rounded<T>(step.state[0]);
          return;
        }
      }
      if (!unit.has_h()) return;
      if (phase == StepPhase::projection) unit.project(lane, now, at(V{}, arguments.result, 0));
      unit.store_h(lane, now);
      at(T{}, arguments.recurrent_operand, 0) = rounded<T>(lane.state[0]);
    });
  }
};

// A step is the cell, then the recurrent product, which adds to the carried gradient of h. With a projection, its
// phase and its product come first.
template <class Cell, class T, bool kProjected>
struct StepwiseBackward {
  using Arguments = StepwiseArguments<BackwardRecurrence>;
  using Unit = BackwardUnit<Cell, T, StepwiseStyle<kProjected>>;
  using V = Wide<T>;
  static constexpr int threads = kPlainThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const StepPhase phase = arguments.phase;
    for_each_lane<Unit>(arguments, [&](const Unit& unit, auto& lane, const Moment& now, auto at) {
      const auto part = static_cast<int>(lane.sequence);
      if (phase == StepPhase::begin) {
        for (int k = 0; k < Unit::slots; ++k) unit.dbias(part, k) = 0;
      } else if (kProjected && phase == StepPhase::projection && unit.has_h()) {
        const V dh = unit.dh(lane, now);
        unit.store_dh(lane, now, dh);
        at(T{}, arguments.projection_operand, 0) = rounded<T>(dh);
      } else if (phase == StepPhase::cell) {
        if (unit.has_h0()) unit.fetch_h0(lane, now);
        if (unit.has_cell_states()) unit.fetch_cell_state(lane, now);
        const auto step = unit.retreat(lane, now, kProjected ? at(V{}, arguments.result, 0) : unit.dh(lane, now));
        unit.store_step(lane, now, step);
        RECURRA_UNROLL
        for (int k = 0; k < Unit::slots; ++k) unit.dbias(part, k) += step.dgates[k];
        RECURRA_UNROLL
        for (int g = 0; g < Cell::gates; ++g) at(T{}, arguments.recurrent_operand, g) = rounded<T>(step.operand[g]);
      }
    });
  }
};

}  // namespace recurra::gpu
