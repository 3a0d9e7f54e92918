// What a block of the kernel for small layers works on: its sequence, its layers, and the record of each tick.
#pragma once

#include "backends/gpu/recurrence/lanes.cuh"
#include "backends/gpu/recurrence/warp/tiling.hpp"
#include "backends/gpu/support/sequences.cuh"

namespace recurra::gpu::warp {

template <Layout L>
struct Schedule {
  static constexpr int kLevels = L.levels();

  int length;
  int first_step;  // of those that this launch takes
  int steps;

  RECURRA_INLINE explicit Schedule(const Recurrence& recurrence)
      : length(length_of(recurrence.sequences, sequence())),
        first_step(recurrence.ranges[plane_index()].first_step),
        steps(greatest(0, least(length, recurrence.ranges[plane_index()].end_step) - first_step)) {}

  RECURRA_INLINE static unsigned sequence() { return block_index() / L.tiling.blocks; }
  // Of one of the block's layers, among all of the launch.
  RECURRA_INLINE static int level_of(int layer) { return static_cast<int>(block_index() % L.tiling.blocks) + layer; }

  // The first only hands over x, and the last only the outputs of the one before.
  [[nodiscard]] RECURRA_INLINE unsigned ticks() const { return steps + kLag * (kLevels - 1U) + 2; }
};

// The staging buffers of one of the block's layers. A tick's record is what its first phase reads and writes: its own
// entry and inputs, the next tick's feed, and the last tick's outputs.
template <Layout L>
RECURRA_INLINE unsigned char* record_of(int layer, unsigned tick) {
  constexpr int first = L.staging_offset();
  constexpr int bytes = L.record_bytes();
  return shared_memory() + first + (layer * 2 * L.tiling.burst + tick % (2 * L.tiling.burst)) * bytes;
}

}  // namespace recurra::gpu::warp
