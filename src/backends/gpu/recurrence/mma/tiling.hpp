// How a kernel for tensor cores divides its work and its shared memory. The planner and the kernels compile this text.
//
// Units come in groups of 32, one a lane. A weight matrix is cut into tiles of one group of outputs by one group of
// inputs, each within one gate; a warp holds a tile in 16 registers a lane.
#pragma once

#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu::mma {

constexpr int kLanes = 32;
constexpr int kTileBytes = kLanes * kLanes * 2;
constexpr int kTileRegisters = 16;
constexpr int kInputBytes = kLanes * 2;  // of one group of inputs
// Of one group of sums. The 16 spare bytes spread a warp's stores over all banks.
constexpr int kSumBytes = kLanes * 4 + 16;
constexpr int kProducerWarps = 4;
constexpr int kProducerRegisters = 56;
constexpr int kGroupPackets = kLanes * 4 / 16;  // of 16 bytes, in one group of sums
constexpr int kColumns = 8;                     // sequences in one tensor-core product

// A team of blocks runs a tile of the batch. Each block owns some groups of units, with all their gates.
struct Tiling {
  int hidden = 0;
  int projection = 0;   // zero for none
  bool saves = false;   // forward keeps values for backward
  bool grid = false;    // the team meets in global memory, and is no cluster
  bool direct = false;  // a warp multiplies for its own sequence, without tensor cores
  bool scaled = false;  // operands are float16 under power-of-two scales
  bool split = false;   // and each is the sum of two such halves, for all of float32's precision
  int groups = 0;       // that a block owns
  int sequences = 0;    // in a tile
  int warps = 0;        // that work, beside the producers; a multiple of `groups`
  int burst = 0;        // steps between meetings with the producers
  int stages = 0;       // bursts whose inputs the staging buffers hold
  int registers = 0;    // of a consumer thread, once the producers have given up theirs; zero if they do not

  // How many of its tiles a warp may keep in each place. It reads any others from the cache, at each step.
  int register_tiles = 0;
  int shared_tiles = 0;

  [[nodiscard]] constexpr int halves() const { return split ? 2 : 1; }
  [[nodiscard]] constexpr int hidden_groups() const { return ceil_div(hidden, kLanes); }
  [[nodiscard]] constexpr int state_groups() const { return ceil_div(projection > 0 ? projection : hidden, kLanes); }
  [[nodiscard]] constexpr int blocks() const { return ceil_div(hidden_groups(), groups); }
  [[nodiscard]] constexpr int burst_rows() const { return burst * sequences; }
  // A warp runs the cells of one group, for one sequence a round.
  [[nodiscard]] constexpr int sequences_a_round() const { return least(sequences, warps / groups); }
  [[nodiscard]] constexpr int rounds() const { return ceil_div(sequences, sequences_a_round()); }
};

// One product of a step, as one block sees it.
struct ProductTiling {
  Tiling tiling;
  Flow flow;
  int gates;            // on the side that stays
  int spanning_groups;  // on the other side
  int register_room;    // in tiles a warp
  int shared_room;
  int shared_offset;

  [[nodiscard]] constexpr bool gathers() const { return flow == Flow::gather; }
  [[nodiscard]] constexpr bool sends_inputs() const { return tiling.blocks() > 1 && gathers(); }
  [[nodiscard]] constexpr bool sends_sums() const { return tiling.blocks() > 1 && !gathers(); }
  [[nodiscard]] constexpr int input_gates() const { return gathers() ? 1 : gates; }
  [[nodiscard]] constexpr int output_gates() const { return gathers() ? gates : 1; }

  // The block's part of the matrix, in tiles. Along each axis gates vary fastest, then groups.
  [[nodiscard]] constexpr int height() const { return gathers() ? tiling.groups * gates : spanning_groups; }
  [[nodiscard]] constexpr int depth() const { return gathers() ? spanning_groups : tiling.groups * gates; }

  // Warps split the depth only where that leaves each fewer tiles, and never when it would send more sums.
  [[nodiscard]] constexpr int depth_warps() const {
    int best = 1;
    for (int split = 2; !sends_sums() && split <= least(tiling.warps, depth()); ++split) {
      if (tiles_under(split) < tiles_under(best)) best = split;
    }
    return best;
  }
  [[nodiscard]] constexpr int warp_height() const { return ceil_div(height(), tiling.warps / depth_warps()); }
  [[nodiscard]] constexpr int warp_depth() const { return ceil_div(depth(), depth_warps()); }
  [[nodiscard]] constexpr int height_warps() const { return ceil_div(height(), warp_height()); }
  [[nodiscard]] constexpr int busy_warps() const { return height_warps() * depth_warps(); }
  // A split tile is stored as two, which lie side by side in the depth.
  [[nodiscard]] constexpr int warp_tiles() const { return warp_height() * warp_depth() * tiling.halves(); }
  [[nodiscard]] constexpr int kept_tiles() const { return least(warp_tiles(), register_room); }
  [[nodiscard]] constexpr int shared_tiles() const { return least(warp_tiles() - kept_tiles(), shared_room); }
  [[nodiscard]] constexpr int streamed_tiles() const { return warp_tiles() - kept_tiles() - shared_tiles(); }
  [[nodiscard]] constexpr int column_tiles() const { return ceil_div(tiling.sequences, kColumns); }
  // Two sets of sums keep a tensor core busy, and share the read of a tile. Scaled products are independent anyway.
  [[nodiscard]] constexpr int products_at_once() const {
    return !tiling.scaled || (kept_tiles() < warp_tiles() && column_tiles() > 1) ? 2 : 1;
  }

  // Shared memory holds two barriers, sets of inputs and sums, and tiles. In a grid no other block writes to a set,
  // so one is enough, and a block adds most of its peers' sums as it collects them.
  [[nodiscard]] constexpr int sets() const { return tiling.grid ? 1 : 2; }
  [[nodiscard]] constexpr int addends() const {
    if (!sends_sums()) return depth_warps();
    if (!tiling.grid) return tiling.blocks();
    return greatest(1, least(least(tiling.blocks(), 8), tiling.warps * kLanes / sum_packets()));
  }
  // A group of inputs for every sequence, then any low halves of them, and then their scales.
  [[nodiscard]] constexpr int input_pitch() const {
    return tiling.halves() * tiling.sequences * kInputBytes + (tiling.scaled ? ceil_div(tiling.sequences, 4) * 16 : 0);
  }
  // The last product reads its spare columns from whatever follows.
  [[nodiscard]] constexpr int input_bytes() const { return depth() * input_pitch() + kColumns * kInputBytes; }
  [[nodiscard]] constexpr int sum_pitch() const { return tiling.sequences * kSumBytes; }
  [[nodiscard]] constexpr int sum_bytes() const { return addends() * tiling.groups * output_gates() * sum_pitch(); }
  [[nodiscard]] constexpr int set_bytes() const {
    return tiling.direct ? tiling.warps * input_gates() * kLanes * 4 : input_bytes() + sum_bytes();
  }
  [[nodiscard]] constexpr int sets_offset() const { return shared_offset + 16; }
  [[nodiscard]] constexpr int tiles_offset() const { return sets_offset() + sets() * set_bytes(); }
  [[nodiscard]] constexpr int shared_end() const { return tiles_offset() + busy_warps() * shared_tiles() * kTileBytes; }

  // A grid's messages, in packets of 16 bytes. Gathering, a block sends its slice of the inputs, three words a packet.
  [[nodiscard]] constexpr int senders() const {
    return gathers() ? ceil_div(spanning_groups, tiling.groups) : tiling.blocks();
  }
  [[nodiscard]] constexpr int slice_words() const { return tiling.groups * input_pitch() / 4; }
  [[nodiscard]] constexpr int slice_packets() const { return ceil_div(slice_words(), 3); }
  [[nodiscard]] constexpr int sum_packets() const { return tiling.groups * tiling.sequences * kGroupPackets; }
  // From one sender to the next. No two share a line of the cache.
  [[nodiscard]] constexpr int ring_pitch() const {
    return gathers() ? ceil_div(slice_packets(), 8) * 8 : spanning_groups * tiling.sequences * kGroupPackets;
  }
  [[nodiscard]] constexpr int ring_packets() const { return senders() * ring_pitch(); }
  // That one thread reads in a step, and that it reads at once.
  [[nodiscard]] constexpr int collected_packets() const {
    return gathers() ? ceil_div(senders(), tiling.warps) * ceil_div(slice_packets(), kLanes)
                     : ceil_div(senders(), addends()) * ceil_div(sum_packets() * addends(), tiling.warps * kLanes);
  }
  [[nodiscard]] constexpr int packets_in_flight() const {
    return ceil_div(collected_packets(), ceil_div(collected_packets(), 12));
  }

 private:
  [[nodiscard]] constexpr int tiles_under(int split) const {
    return ceil_div(height(), tiling.warps / split) * ceil_div(depth(), split);
  }
};

// The start of shared memory: each cell's inputs for the next few bursts, and its outputs of the last two.
struct StagingTiling {
  Tiling tiling;
  int element_bytes;
  int inputs;  // values a cell
  int outputs;

  // Inputs and outputs are [stage][row][slot][unit], where the rows of a stage are [step][sequence]. Reset flags and
  // entries are a word for each [stage][row].
  [[nodiscard]] constexpr int slot_bytes() const { return tiling.groups * kLanes * element_bytes; }
  [[nodiscard]] constexpr int inputs_offset() const { return 0; }
  [[nodiscard]] constexpr int outputs_offset() const {
    return tiling.stages * tiling.burst_rows() * inputs * slot_bytes();
  }
  [[nodiscard]] constexpr int flags_offset() const {
    return outputs_offset() + 2 * tiling.burst_rows() * outputs * slot_bytes();
  }
  [[nodiscard]] constexpr int entries_offset() const { return flags_offset() + word_bytes(); }
  [[nodiscard]] constexpr int shared_end() const { return entries_offset() + word_bytes(); }

 private:
  [[nodiscard]] constexpr int word_bytes() const { return ceil_div(tiling.stages * tiling.burst_rows(), 4) * 16; }
};

template <class Counts>
constexpr StagingTiling staging_of(const Tiling& tiling, const Counts& cell, int element_bytes, bool forward) {
  const Slots slots = slots_of(cell, forward, tiling.saves, tiling.projection > 0);
  return {tiling, element_bytes, slots.inputs, slots.outputs};
}

// Forward gathers h for the recurrent weights, and reduces the projection. Backward does the reverse with the same
// rows of each matrix, so that no block ever receives the gates' gradients, which are several times as many.
constexpr ProductTiling recurrent_product(const StagingTiling& staging, int gates, bool forward) {
  const Tiling& tiling = staging.tiling;
  return {tiling,
          forward ? Flow::gather : Flow::reduce,
          gates,
          tiling.state_groups(),
          tiling.register_tiles,
          tiling.shared_tiles,
          staging.shared_end()};
}

constexpr ProductTiling projection_product(const ProductTiling& recurrent) {
  return {recurrent.tiling,
          recurrent.gathers() ? Flow::reduce : Flow::gather,
          1,
          recurrent.spanning_groups,
          recurrent.register_room - recurrent.kept_tiles(),
          recurrent.shared_room - recurrent.shared_tiles(),
          recurrent.shared_end()};
}

}  // namespace recurra::gpu::mma
