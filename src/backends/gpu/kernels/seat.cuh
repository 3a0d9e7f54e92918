// A thread's place in its cluster's tile of the batch.
#pragma once

#include "backends/gpu/kernels/sequences.cuh"
#include "backends/gpu/kernels/tiling.hpp"

namespace recurra::gpu {

template <Tiling S>
class Seat {
  static constexpr int kBlocks = S.blocks();

 public:
  static constexpr int rounds = S.rounds();
  static constexpr int sequences_a_round = S.sequences_a_round();

  const int warp = warp_index();
  const int rank = static_cast<int>(block_index() % kBlocks);
  const unsigned tile = block_index() / kBlocks;
  const int first_sequence = warp / S.groups;
  const unsigned first_in_batch = pinned(static_cast<int>(tile * S.sequences + first_sequence));

  [[nodiscard]] RECURRA_INLINE int unit() const { return (rank * S.groups + warp % S.groups) * kLanes + lane_index(); }
  [[nodiscard]] RECURRA_INLINE unsigned in_batch(int round) const { return first_in_batch + round * sequences_a_round; }
  [[nodiscard]] RECURRA_INLINE bool has_cells() const {
    return sequences_a_round * S.groups == S.warps || first_sequence < sequences_a_round;
  }

  // Calls `function` with each round in which this warp has cells.
  template <class Function>
  RECURRA_INLINE void for_each_round(Function function) const {
    if (!has_cells()) return;
    RECURRA_UNROLL
    for (int round = 0; round < rounds; ++round) {
      const int sequence = round * sequences_a_round + first_sequence;
      if ((round + 1) * sequences_a_round <= S.sequences || sequence < S.sequences) function(round);
    }
  }

  [[nodiscard]] RECURRA_INLINE int longest(const Sequences& sequences) const {
    unsigned length = 0;
    for (int sequence = lane_index(); sequence < S.sequences; sequence += kLanes) {
      length = larger(length, length_of(sequences, tile * S.sequences + sequence));
    }
    return static_cast<int>(warp_max(length));
  }

  // A block may be sent to only after it has started, and before it ends.
  RECURRA_INLINE static void meet() {
    if constexpr (kBlocks > 1) sync_cluster();
  }
};

}  // namespace recurra::gpu
