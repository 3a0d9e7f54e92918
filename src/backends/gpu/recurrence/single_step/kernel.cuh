// One forward step of a few sequences in one launch, with both products. Weights that are used once are not worth
// packing, so a block reads the rows of one unit where they lie, and runs that unit's cells.
#pragma once

#include "backends/gpu/recurrence/forward_unit.cuh"

namespace recurra::gpu::single_step {

template <class Cell, class T>
struct Forward {
  using Arguments = UnpackedArguments<ForwardRecurrence>;
  using Unit = ForwardUnit<Cell, T, StepwiseStyle<false>>;
  using V = float;
  static constexpr int threads = kSingleStepThreads;
  static constexpr int sums = Cell::gates * kSingleStepSequences;
  static_assert(2 * sums <= threads);

  // Leaves this thread's share of each gate's product with each sequence, in a column of `shares`.
  RECURRA_INLINE static void multiply_rows(const Recurrence& recurrence, const void* weights, const void* inputs,
                                           int width, int unit, int first_sequence, V* shares) {
    V own[sums] = {};
    for (int k = thread_index(); k < width && inputs != nullptr; k += threads) {
      V weight[Cell::gates];
      RECURRA_UNROLL
      for (int g = 0; g < Cell::gates; ++g)
        weight[g] = widen(*element<const T>(weights, width, g * recurrence.hidden + unit, k));
      RECURRA_UNROLL
      for (int s = 0; s < kSingleStepSequences; ++s) {
        const int sequence = first_sequence + s;
        const V input =
            sequence < recurrence.sequences.batch ? widen(*element<const T>(inputs, width, sequence, k)) : 0;
        RECURRA_UNROLL
        for (int g = 0; g < Cell::gates; ++g) own[s * Cell::gates + g] += weight[g] * input;
      }
    }
    RECURRA_UNROLL
    for (int i = 0; i < sums; ++i) shares[i * kSingleStepPitch + thread_index()] = own[i];
  }

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const ForwardRecurrence& recurrence = arguments.recurrence;
    const StepRange& range = recurrence.ranges[plane_index()];
    const auto index = static_cast<int>(block_index() % recurrence.hidden);
    const auto first_sequence = static_cast<int>(block_index() / recurrence.hidden * kSingleStepSequences);
    const int sequence = first_sequence + thread_index() % kSingleStepSequences;
    const Unit unit(recurrence, plane_index(), index);
    typename Unit::State state = unit.begin(sequence, false);

    V* const shares = reinterpret_cast<V*>(shared_memory());
    multiply_rows(recurrence, arguments.input_weights[plane_index()], recurrence.x, recurrence.input_width, index,
                  first_sequence, shares);
    multiply_rows(recurrence, arguments.recurrent_weights[plane_index()], range.initial[0], recurrence.hidden, index,
                  first_sequence, shares + sums * kSingleStepPitch);
    sync_block();
    if (thread_index() < 2 * sums) {
      V* const row = shares + thread_index() * kSingleStepPitch;
      V quarters[4] = {};
      RECURRA_UNROLL
      for (int i = 0; i < threads; ++i) quarters[i % 4] += row[i];
      row[0] = quarters[0] + quarters[1] + (quarters[2] + quarters[3]);
    }
    sync_block();
    if (thread_index() >= kSingleStepSequences || sequence >= recurrence.sequences.batch) return;

    typename Unit::Inputs inputs;
    math::Gates<Cell, V> product;
    RECURRA_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      inputs[g] = shares[(thread_index() * Cell::gates + g) * kSingleStepPitch];
      product[g] = shares[(sums + thread_index() * Cell::gates + g) * kSingleStepPitch];
    }
    const Position at =
        Position::of(recurrence.sequences, sequence, length_of(recurrence.sequences, sequence), 0, range.reversed);
    const Entry entry = at.entry(recurrence.sequences, range.reversed);
    const auto step = unit.forward(state, entry, inputs, product);
    Unit::for_each_output(recurrence, plane_index(), sequence, false, [&](auto band, T* start) {
      start[index] = entry == Entry::none ? T{} : rounded<T>(step.outputs[band.first]);
    });
    unit.end(sequence, state, false);
  }
};

}  // namespace recurra::gpu::single_step
