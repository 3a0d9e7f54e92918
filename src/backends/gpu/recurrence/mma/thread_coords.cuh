// A thread's place in its team's tile of the batch.
#pragma once

#include "backends/gpu/recurrence/mma/tiling.hpp"
#include "backends/gpu/recurrence/mma/warps.cuh"
#include "backends/gpu/support/sequences.cuh"

namespace recurra::gpu::mma {

template <Tiling S>
class ThreadCoords {
  static constexpr int kBlocks = S.blocks();

 public:
  static constexpr int rounds = S.rounds();
  static constexpr int sequences_a_round = S.sequences_a_round();
  static constexpr bool all_have_cells = sequences_a_round * S.groups == S.warps;

  const int warp = warp_index();
  const int rank = static_cast<int>(block_index() % kBlocks);
  const unsigned tile;
  const unsigned tile_start = tile * S.sequences;
  const int first_sequence = warp / S.groups;  // in the tile, of this warp's cells
  const int steps;                             // of the range, up to the end of the tile's longest sequence

  RECURRA_INLINE explicit ThreadCoords(const Recurrence& recurrence)
      : tile(block_index() / kBlocks + (S.grid ? recurrence.first_tile : 0)), steps(count_steps(recurrence)) {}

  [[nodiscard]] RECURRA_INLINE int unit() const { return (rank * S.groups + warp % S.groups) * kLanes + lane_index(); }
  [[nodiscard]] RECURRA_INLINE unsigned in_batch(int round) const {
    return tile_start + first_sequence + round * sequences_a_round;
  }
  [[nodiscard]] RECURRA_INLINE bool has_cells() const { return all_have_cells || first_sequence < sequences_a_round; }

  // Calls `function` with each round in which this warp has cells, given that it has some.
  template <class Function>
  RECURRA_INLINE void for_each_round(Function function) const {
    RECURRA_UNROLL
    for (int round = 0; round < rounds; ++round) {
      if ((round + 1) * sequences_a_round <= S.sequences || round * sequences_a_round + first_sequence < S.sequences)
        function(round);
    }
  }

  // Of the consumer warps and the producers.
  RECURRA_INLINE static void meet_block() { sync_roles<S.warps + kProducerWarps>(); }

  // A block may be sent to only after it has started, and before it ends.
  RECURRA_INLINE static void meet_cluster() {
    if constexpr (kBlocks > 1 && !S.grid) sync_cluster();
  }

 private:
  [[nodiscard]] RECURRA_INLINE int count_steps(const Recurrence& recurrence) const {
    static_assert(S.sequences <= kLanes);
    const StepRange& range = recurrence.ranges[plane_index()];
    const unsigned length = lane_index() < S.sequences ? length_of(recurrence.sequences, tile_start + lane_index()) : 0;
    return greatest(0, least(static_cast<int>(warp_max(length)), range.end_step) - range.first_step);
  }
};

}  // namespace recurra::gpu::mma
