// Where the steps of a batch lie, whether it is dense, packed or padded.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

// How a sequence enters a step.
enum class Entry : int {
  none,     // it does not reach the step, and keeps its state
  carried,  // with the state that it has
  reset,    // with a state of zero
};

// Zero past the end of the batch.
RECURRA_INLINE int length_of(const Sequences& sequences, unsigned sequence) {
  if (sequence >= static_cast<unsigned>(sequences.batch)) return 0;
  return sequences.lengths == nullptr ? sequences.steps : sequences.lengths[sequence];
}

// One step of one sequence.
struct Position {
  static constexpr int none = -1;

  int sequence;
  int row;          // none if the sequence does not reach the step
  int earlier_row;  // of the step whose state enters this one; none if the initial state does

  // Any step may be asked for, inside the batch or not.
  RECURRA_INLINE static Position of(const Sequences& sequences, unsigned sequence, int length, unsigned step,
                                    bool reversed) {
    const unsigned earlier = reversed ? step + 1 : step - 1;
    const auto reaches = [&](unsigned at) { return at < static_cast<unsigned>(length); };
    unsigned offset = step * sequences.batch;
    unsigned earlier_offset = earlier * sequences.batch;
    if (sequences.offsets != nullptr) {
      offset = sequences.offsets[reaches(step) ? step : 0];
      earlier_offset = sequences.offsets[reaches(earlier) ? earlier : 0];
    }
    return {static_cast<int>(sequence), reaches(step) ? static_cast<int>(offset + sequence) : none,
            reaches(earlier) ? static_cast<int>(earlier_offset + sequence) : none};
  }

  // The row of the flag that can reset the step, or none. A flag marks the boundary before its own step in time, and
  // so the one after that step in a reversed direction.
  [[nodiscard]] RECURRA_INLINE int flag_row(const Sequences& sequences, bool reversed) const {
    return sequences.resets == nullptr || row == none ? none : (reversed ? earlier_row : row);
  }

  [[nodiscard]] RECURRA_INLINE Entry entry(unsigned char flag) const {
    return row == none ? Entry::none : (flag != 0 ? Entry::reset : Entry::carried);
  }
  // Reads the flag now.
  [[nodiscard]] RECURRA_INLINE Entry entry(const Sequences& sequences, bool reversed) const {
    const int at = flag_row(sequences, reversed);
    return entry(at == none ? 0 : sequences.resets[at]);
  }
};

// Calls `function` with each row of the range that lies past the sequence's end.
template <class Function>
RECURRA_INLINE void for_each_padding_row(const Sequences& sequences, const StepRange& range, unsigned sequence,
                                         Function function) {
  if (sequences.lengths == nullptr || sequences.offsets != nullptr ||
      sequence >= static_cast<unsigned>(sequences.batch))
    return;
  const int length = sequences.lengths[sequence];
  RECURRA_NO_UNROLL
  for (int step = length > range.first_step ? length : range.first_step; step < range.end_step; ++step) {
    function(step * sequences.batch + static_cast<int>(sequence));
  }
}

}  // namespace recurra::gpu
