// How the kernel for large batches divides its work and its memory. The planner and the kernels compile this text.
//
// A team of blocks runs a tile of the batch. Each block has the cells of some units, and multiplies the tile's operand
// by some columns of the weights: forward its own units' gates, and backward the units of a few neighbouring blocks,
// which share the depth among them. Both sides lie in chunks, of 128 bytes of the depth for each row or column, and
// a chunk is [piece of 16 bytes][row].
#pragma once

#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu::wide {

constexpr int kGroupThreads = 128;  // four warps, which multiply together
constexpr int kGroupRows = 64;
constexpr int kChunkBytes = 128;
constexpr int kChunkAlignment = 128;
constexpr int kCounterBytes = 128;
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

struct Tiling {
  int hidden = 0;
  int element_bytes = 0;
  int gates = 0;
  bool forward = false;
  bool saves = false;
  int groups = 0;  // of warps that compute
  int units = 0;   // of a block; a multiple of 8
  int splits = 0;  // blocks that share their columns; one in forward
  int vector = 0;  // neighbouring units that move as one
  int stages = 0;  // chunks on their way to shared memory
  int kept = 0;    // of a block's chunks of weights, the last so many stay there

  [[nodiscard]] constexpr int sequences() const { return groups * kGroupRows; }
  [[nodiscard]] constexpr int threads() const { return (groups + 1) * kGroupThreads; }
  [[nodiscard]] constexpr int blocks() const { return ceil_div(hidden, units * splits) * splits; }
  // A block's columns are so many bands of `units`, and it adds so many to the operand.
  [[nodiscard]] constexpr int output_bands() const { return forward ? gates : splits; }
  [[nodiscard]] constexpr int input_bands() const { return forward ? 1 : gates; }
  [[nodiscard]] constexpr int columns() const { return output_bands() * units; }
  // That one block multiplies.
  [[nodiscard]] constexpr int chunks() const {
    return ceil_div(blocks() / splits * input_bands() * units * element_bytes, kChunkBytes);
  }

  // A thread has a quarter of the block's units, for two sequences.
  [[nodiscard]] constexpr int cells() const { return units / 4; }
  [[nodiscard]] constexpr int unit_of(int quarter, int cell) const {
    return (cell / vector * 4 + quarter) * vector + cell % vector;
  }
  // Within a band. The tensor cores give a thread two of every eight columns.
  [[nodiscard]] constexpr int unit_in_column(int column) const {
    return unit_of(column % 8 / 2, column / 8 * 2 + column % 2);
  }

  // Shared memory has the stages, the kept weights, the biases and the barriers.
  [[nodiscard]] constexpr int operand_bytes() const { return sequences() * kChunkBytes; }
  [[nodiscard]] constexpr int weight_bytes() const { return columns() * kChunkBytes; }
  [[nodiscard]] constexpr int streamed() const { return chunks() - kept; }
  [[nodiscard]] constexpr int stage_bytes() const { return operand_bytes() + (streamed() > 0 ? weight_bytes() : 0); }
  [[nodiscard]] constexpr int kept_at() const { return stages * stage_bytes(); }
  [[nodiscard]] constexpr int biases_at() const { return kept_at() + kept * weight_bytes(); }
  [[nodiscard]] constexpr int barriers_at() const { return biases_at() + (forward ? 2 * gates * units * 4 : 0); }
  [[nodiscard]] constexpr int shared_bytes() const { return kChunkAlignment + barriers_at() + (2 * stages + 1) * 8; }

  // A team's global memory has a count of the blocks that have published, two sets of the operand, and each block's
  // sums for its neighbours, as [block][sender][packet][thread].
  [[nodiscard]] constexpr int set_bytes() const { return splits * chunks() * operand_bytes(); }
  [[nodiscard]] constexpr int sums_at() const { return kCounterBytes + 2 * set_bytes(); }
  [[nodiscard]] constexpr int ring_bytes() const {
    return sums_at() + blocks() * (splits - 1) * sequences() * units * 4;
  }
};

}  // namespace recurra::gpu::wide
