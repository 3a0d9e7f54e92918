// How the kernel with interleaved gates divides its work and its memory. The planner and the kernels compile this text.
//
// A warp owns eight units with all their gates, and multiplies over the whole depth, so the tensor cores leave each
// lane the gates of one unit for two sequences. Its weights come in slabs of 32 inputs: first those for h, then any for
// x.
#pragma once

#include "backends/gpu/support/int_math.hpp"

namespace recurra::gpu::interleaved {

constexpr int kLanes = 32;
constexpr int kWarpUnits = 8;
constexpr int kSlabDepth = 32;
constexpr int kFragmentBytes = kLanes * 16;  // a slab has one for each gate
constexpr int kMostColumns = 8;
constexpr int kProducerWarps = 4;
constexpr int kProducerRegisters = 72;
constexpr int kConsumerRegisters = 216;  // where two share a sub-partition
constexpr int kNoteBytes = 32;
constexpr int kMostBlocks = 16;
constexpr int kNarrowInput = 48;

// A team of blocks runs a tile of the batch, in lots of up to eight sequences that take turns.
struct Tiling {
  int hidden = 0;
  int gates = 0;
  int element_bytes = 0;
  bool saves = false;
  bool clips = false;
  int input = 0;   // the width of x, or zero if a GEMM makes the input terms
  int layers = 0;  // in the launch, each on teams of its own
  int warps = 0;   // that compute
  int lots = 0;
  int columns = 0;  // the sequences of a lot
  int stages = 0;   // steps whose inputs the staging buffers hold; a multiple of kProducerWarps
  int kept = 0;     // of a warp's slabs, so many stay in registers, and the others in shared memory

  // Operands are float16 under power-of-two scales.
  [[nodiscard]] constexpr bool scaled() const { return element_bytes == 4; }
  [[nodiscard]] constexpr bool fused() const { return input > 0; }
  [[nodiscard]] constexpr int sequences() const { return lots * columns; }
  // The cells of a lane in a lot. A few sequences take only the product's even columns, so that it has one.
  [[nodiscard]] constexpr int sides() const { return columns > kMostColumns / 2 ? 2 : 1; }
  [[nodiscard]] constexpr int units() const { return warps * kWarpUnits; }
  [[nodiscard]] constexpr int team_warps() const { return ceil_div(hidden, kWarpUnits); }
  [[nodiscard]] constexpr int blocks() const { return ceil_div(team_warps(), warps); }
  // Registers change hands between whole groups of four warps.
  [[nodiscard]] constexpr int first_producer() const { return ceil_div(warps, 4) * 4; }
  [[nodiscard]] constexpr bool shifts_registers() const { return warps > 4; }
  [[nodiscard]] constexpr int threads() const { return (first_producer() + kProducerWarps) * kLanes; }

  // Raw features are few, and lose the most to rounding. What it took from them follows, from this place in the depth.
  [[nodiscard]] constexpr int remainders_at() const {
    return scaled() && input <= kNarrowInput ? ceil_div(input, 8) * 8 : 0;
  }
  [[nodiscard]] constexpr int h_slabs() const { return ceil_div(hidden, kSlabDepth); }
  [[nodiscard]] constexpr int first_x_slabs() const { return ceil_div(remainders_at() + input, kSlabDepth); }
  [[nodiscard]] constexpr int x_slabs() const { return greatest(first_x_slabs(), layers > 1 ? h_slabs() : 0); }
  [[nodiscard]] constexpr int slabs() const { return h_slabs() + x_slabs(); }
  [[nodiscard]] constexpr int kept_h_slabs() const { return least(kept, h_slabs()); }
  [[nodiscard]] constexpr int slab_bytes() const { return gates * kFragmentBytes; }

  // A block's packed weights are [warp][slab], then the scales of [warp][h or x][gate][unit], then those of x's
  // features.
  [[nodiscard]] constexpr int row_scales_at() const { return warps * slabs() * slab_bytes(); }
  [[nodiscard]] constexpr int feature_scales_at() const { return row_scales_at() + 2 * gates * units() * 4; }
  [[nodiscard]] constexpr int feature_scale_bytes() const { return scaled() ? x_slabs() * kSlabDepth * 4 : 0; }
  [[nodiscard]] constexpr int packed_bytes() const { return feature_scales_at() + feature_scale_bytes(); }

  // A set of h is [warp of the team][column] of 16 bytes. The pitches spread a warp's reads over all banks.
  [[nodiscard]] constexpr int h_pitch() const { return ceil_div(columns - 2, 4) * 64 + 32; }
  [[nodiscard]] constexpr int set_bytes() const { return team_warps() * h_pitch(); }
  // A stage has a note for every possible column, and a row for each sequence: of x, or of the block's input terms.
  [[nodiscard]] constexpr int row_pitch() const {
    return fused() ? (x_slabs() | 1) * kSlabDepth * 2 : ceil_div(gates * units() * element_bytes, 64) * 64 + 16;
  }
  [[nodiscard]] constexpr int notes_bytes() const { return lots * kMostColumns * kNoteBytes; }
  [[nodiscard]] constexpr int stage_bytes() const { return notes_bytes() + sequences() * row_pitch(); }

  // Shared memory has the barriers, the team's ticket, two sets for each lot, the features' scales, the stages and the
  // slabs.
  [[nodiscard]] constexpr int barriers() const { return 2 * lots + 2 * stages + 2; }
  [[nodiscard]] constexpr int ticket_at() const { return barriers() * 8; }
  [[nodiscard]] constexpr int sets_at() const { return ticket_at() + 16; }
  [[nodiscard]] constexpr int features_at() const { return sets_at() + 2 * lots * set_bytes(); }
  [[nodiscard]] constexpr int stages_at() const { return features_at() + feature_scale_bytes(); }
  [[nodiscard]] constexpr int slabs_at() const { return stages_at() + stages * stage_bytes(); }
  [[nodiscard]] constexpr int shared_bytes() const { return slabs_at() + warps * (slabs() - kept) * slab_bytes(); }
};

// Where layers run at once, global memory has a count of the teams that have started, and after a line's distance, for
// each team and producer warp, a line with each block's count of finished steps.
constexpr int count_words(int teams) { return (1 + teams * kProducerWarps) * kMostBlocks; }

}  // namespace recurra::gpu::interleaved
