// How the kernel for small layers divides its threads and its shared memory. The planner and the kernel compile the
// same text.
//
// A block runs one sequence through a few layers, or a cluster does with a layer in each block. In each tick, every
// layer takes one turn, kLag turns behind the layer that feeds it. A layer has two products: the recurrent one, and the
// feed's. Forward, the feed is the layer's input. Backward, it is the gates' gradients of the layer above. Warps
// multiply, or run cells, or are a layer's producer.
#pragma once

#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu::warp {

constexpr int kLanes = 32;
constexpr int kVector = 4;  // values along the depth that a thread reads at once
constexpr int kLag = 2;     // a tick for the feed's product, and a tick for its sums to be read
constexpr int kSignalBytes = 32;

struct Tiling {
  int hidden = 0;
  int input = 0;        // the width of x, if forward multiplies it; otherwise zero
  int layers = 0;       // in a block
  int blocks = 0;       // in a cluster; one if a block has several layers
  bool saves = false;   // forward keeps values for backward
  bool fast = false;    // activations may be approximate
  bool clips = false;   // the problem has a cell_clip
  bool resets = false;  // or resets
  int rows = 0;         // of a product, that a thread has: forward, those of one unit if there are several gates
  int splits = 0;       // threads that share the depth of those rows
  int burst = 0;        // ticks between meetings with the producers
  int kept = 0;         // vectors of each of its rows that a thread has in registers; the rest are in shared memory

  // Of a thread, once the other warps have given some to those that multiply. Zeros if they do not.
  int other_registers = 0;
  int product_registers = 0;
};

struct Layout {
  Tiling tiling;
  bool forward;
  int gates;
  Slots slots;
  int element_bytes;

  [[nodiscard]] constexpr int value_bytes() const { return greatest(element_bytes, 4); }
  [[nodiscard]] constexpr int levels() const { return tiling.layers * tiling.blocks; }
  [[nodiscard]] constexpr bool rows_are_gates() const { return forward && gates > 1; }
  // Threads come in pairs that read the same operands, which shared memory serves twice as fast.
  [[nodiscard]] constexpr int row_groups() const {
    return 2 * ceil_div(rows_are_gates() ? tiling.hidden : ceil_div(tiling.hidden, tiling.rows), 2);
  }
  [[nodiscard]] constexpr int layer_threads() const { return row_groups() * tiling.splits; }
  [[nodiscard]] constexpr int cells() const { return tiling.layers * tiling.hidden; }
  [[nodiscard]] constexpr int cell_threads() const { return ceil_div(cells(), kLanes) * kLanes; }
  [[nodiscard]] constexpr int product_threads() const { return in_whole_warps(tiling.layers * layer_threads()); }
  [[nodiscard]] constexpr int threads() const {
    return product_threads() + in_whole_warps(cell_threads() + tiling.layers * kLanes);
  }

  // Backward, an operand is one block of this pitch for each gate.
  [[nodiscard]] constexpr int gate_pitch() const { return ceil_div(tiling.hidden, kVector) * kVector; }
  [[nodiscard]] constexpr int depth() const { return forward ? tiling.hidden : gates * gate_pitch(); }
  // Of each row, that a thread has.
  [[nodiscard]] constexpr int recurrent_vectors() const { return vectors_of(depth()); }
  [[nodiscard]] constexpr int feed_vectors() const {
    return vectors_of(greatest(tiling.input, levels() > 1 ? depth() : 0));
  }
  [[nodiscard]] constexpr int vectors() const { return recurrent_vectors() + feed_vectors(); }

  // Shared memory, in values. Operands are [layer][depth], with zeros past their ends. Sums are
  // [layer][row group][split][row], and an odd number of splits spreads the groups over the banks.
  [[nodiscard]] constexpr int operand_pitch() const { return recurrent_vectors() * tiling.splits * kVector; }
  [[nodiscard]] constexpr int feed_pitch() const { return feed_vectors() * tiling.splits * kVector; }
  [[nodiscard]] constexpr int padded_rows() const { return tiling.rows == 3 ? 4 : tiling.rows; }
  [[nodiscard]] constexpr int group_pitch() const { return (tiling.splits | 1) * padded_rows(); }
  [[nodiscard]] constexpr int sum_pitch() const { return row_groups() * group_pitch(); }

  [[nodiscard]] constexpr int feed_at() const { return tiling.layers * operand_pitch(); }
  [[nodiscard]] constexpr int sums_at() const { return feed_at() + tiling.layers * feed_pitch(); }
  [[nodiscard]] constexpr int feed_sums_at() const { return sums_at() + tiling.layers * sum_pitch(); }
  [[nodiscard]] constexpr int weights_at() const {
    return ceil_div(feed_sums_at() + (feed_vectors() > 0 ? tiling.layers * sum_pitch() : 0), kVector) * kVector;
  }
  // Then come the staging buffers, in bytes: [layer][tick of two bursts] of records. A record is an entry, the inputs
  // as [slot][unit] unless the kernel multiplies x, then x or what another block relays, and the outputs. An odd number
  // of vectors spreads the records over the banks.
  [[nodiscard]] constexpr int staging_offset() const {
    return (weights_at() + (vectors() - tiling.kept) * tiling.rows * product_threads() * kVector) * value_bytes();
  }
  [[nodiscard]] constexpr int slot_bytes() const { return in_vectors(tiling.hidden); }
  [[nodiscard]] static constexpr int inputs_offset() { return 16; }
  [[nodiscard]] constexpr int feed_offset() const {
    return inputs_offset() + (tiling.input > 0 ? 0 : slots.inputs * slot_bytes());
  }
  [[nodiscard]] constexpr int relayed_bytes() const {
    return tiling.blocks > 1 ? (forward ? 1 : gates) * slot_bytes() : 0;
  }
  [[nodiscard]] constexpr int outputs_offset() const {
    return feed_offset() + greatest(in_vectors(tiling.input), relayed_bytes());
  }
  [[nodiscard]] constexpr int record_bytes() const { return (outputs_offset() + slots.outputs * slot_bytes()) | 16; }
  [[nodiscard]] constexpr int signals_offset() const {
    return staging_offset() + tiling.layers * 2 * tiling.burst * record_bytes();
  }
  [[nodiscard]] constexpr int shared_bytes() const { return signals_offset() + kSignalBytes; }

 private:
  // Registers move between groups of four warps.
  [[nodiscard]] constexpr int in_whole_warps(int threads) const {
    const int unit = tiling.other_registers > 0 ? 4 * kLanes : kLanes;
    return ceil_div(threads, unit) * unit;
  }
  [[nodiscard]] constexpr int in_vectors(int elements) const { return ceil_div(elements * element_bytes, 16) * 16; }
  [[nodiscard]] constexpr int vectors_of(int values) const { return ceil_div(values, kVector * tiling.splits); }
};

}  // namespace recurra::gpu::warp
