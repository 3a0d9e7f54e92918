// A block's place in the launch, and the barriers and buffers that its warps share.
#pragma once

#include "backends/gpu/recurrence/interleaved/arguments.hpp"
#include "backends/gpu/recurrence/interleaved/tiling.hpp"
#include "backends/gpu/recurrence/lanes.cuh"
#include "backends/gpu/support/sequences.cuh"

namespace recurra::gpu::interleaved {

// What a producer says of one sequence in one step.
struct alignas(16) Note {
  Entry entry;
  float down;       // undoes the scale of its x
  void* starts[3];  // of its row in each band of outputs; null if nothing is to be written
};
static_assert(sizeof(Note) == kNoteBytes);

template <class Cell, class Band>
constexpr int kBandIndex = Band::first == 0 ? 0 : (Band::first < Cell::states ? 1 : 2);

// The sequences of a lot that lane 4g + q serves: that whose inputs it gives to the tensor cores, and those whose cells
// it runs. Those may lie past the lot's end, where the product repeats the last sequence.
template <Tiling S>
struct Columns {
  RECURRA_INLINE static int read() { return least(lane_index() / (8 / S.sides()), S.columns - 1); }
  RECURRA_INLINE static bool is_spare() {
    return S.columns < 4 * S.sides() && lane_index() >= S.columns * 8 / S.sides();
  }
  RECURRA_INLINE static int own(int side) { return lane_index() % 4 * S.sides() + side; }
  RECURRA_INLINE static bool owns(int side) { return S.columns == 4 * S.sides() || own(side) < S.columns; }
};

template <Tiling S>
class Team {
  static constexpr int kBlocks = S.blocks();

 public:
  const int rank = static_cast<int>(block_index() % kBlocks);
  int index;  // among the launch's teams of one direction
  int plane;
  unsigned tile_start;
  unsigned steps;  // of the range, up to the end of the tile's longest sequence

  // All threads call it, before any other use of shared memory.
  RECURRA_INLINE explicit Team(const RunArguments& arguments) {
    if (thread_index() == 0) open_barriers();
    sync_block();
    sync_cluster();
    const int tiles = static_cast<int>(block_count() / (kBlocks * S.layers));
    index = S.layers > 1 ? take_ticket(arguments.counts) : static_cast<int>(block_index() / kBlocks);
    plane = S.layers > 1 ? index / tiles : plane_index();
    tile_start = static_cast<unsigned>(S.layers > 1 ? index % tiles : index) * S.sequences();
    const StepRange& range = arguments.recurrence.ranges[plane];
    const Sequences& sequences = arguments.recurrence.sequences;
    const unsigned length = lane_index() < S.sequences() ? length_of(sequences, tile_start + lane_index()) : 0;
    steps = greatest(0, least(static_cast<int>(warp_max(length)), range.end_step) - range.first_step);
  }

  // The last block may have fewer units than the others.
  [[nodiscard]] RECURRA_INLINE int busy_warps() const {
    return S.team_warps() == kBlocks * S.warps ? S.warps : least(S.warps, S.team_warps() - rank * S.warps);
  }
  [[nodiscard]] RECURRA_INLINE const unsigned char* packed(const RunArguments& arguments) const {
    return static_cast<const unsigned char*>(arguments.packed[plane]) + rank * S.packed_bytes();
  }

  // They count a set of h in, and hand a stage to the consumers and back.
  RECURRA_INLINE static Mbarrier* arrivals(int lot, unsigned set) { return barrier(2 * lot) + set; }
  RECURRA_INLINE static Mbarrier* filled(unsigned turn) { return barrier(2 * S.lots) + turn % S.stages; }
  RECURRA_INLINE static Mbarrier* emptied(unsigned turn) { return barrier(2 * S.lots + S.stages) + turn % S.stages; }

  RECURRA_INLINE static unsigned char* stage(unsigned turn) {
    constexpr int first = S.stages_at(), bytes = S.stage_bytes();
    return shared_memory() + first + turn % S.stages * bytes;
  }

 private:
  RECURRA_INLINE static Mbarrier* barrier(int which) { return reinterpret_cast<Mbarrier*>(shared_memory()) + which; }
  RECURRA_INLINE static Mbarrier* ticket_arrival() { return barrier(2 * S.lots + 2 * S.stages); }

  RECURRA_INLINE void open_barriers() const {
    RECURRA_UNROLL
    for (int turn = 0; turn < S.stages; ++turn) {
      initialize_in_block(filled(turn), kLanes);
      initialize_in_block(emptied(turn), busy_warps() * kLanes);
    }
    RECURRA_UNROLL
    for (int i = 0; i < 2 * S.lots; ++i) initialize_in_block(barrier(i), 1);
    initialize(ticket_arrival());
    if constexpr (S.layers > 1) expect_bytes(ticket_arrival(), 4);
  }

  // Teams take the layers in the order in which they start. So a team waits only for one that is already running,
  // however many the device holds and in whatever order it starts them.
  [[nodiscard]] RECURRA_INLINE int take_ticket(unsigned* started) const {
    constexpr int at = S.ticket_at();
    auto* ticket = reinterpret_cast<unsigned*>(shared_memory() + at);
    if (rank == 0 && warp_index() == 0) {
      const unsigned taken = shuffle(lane_index() == 0 ? count_one_more(started) : 0, 0);
      if (lane_index() < kBlocks)
        send(address_in(lane_index(), ticket), address_in(lane_index(), ticket_arrival()), taken);
    }
    wait_for(ticket_arrival(), 0);
    return static_cast<int>(warp_max(*ticket));
  }
};

}  // namespace recurra::gpu::interleaved
