// The warps of a resident kernel that move rows between global memory and the block's dock, and that alone know where
// rows lie and how long sequences are. The other warps then touch only shared memory, at fixed addresses, and nothing
// but arithmetic and the exchange is left in the chain of a step.
//
// All warps meet once before the cells of each burst of steps, and once after the last. By the meeting before burst n,
// its inputs have landed, and the outputs of burst n - 2 have left. Here, a turn is a burst.
#pragma once

#include "backends/gpu/kernels/seat.cuh"

namespace recurra::gpu {

// A thread moves the same few units, a Piece, of every block of a row. Finding a row takes longer than moving a piece
// of it, so where pieces are narrow, a thread may move up to kMostShare of them.
template <class Unit, DockTiling D, class Piece, int kMostShare>
class Movers {
  using T = typename Unit::Stored;
  using Byte = unsigned char;
  static constexpr Tiling S = D.tiling;
  static constexpr int kRows = S.burst_rows();
  static_assert(kRows <= kLanes);
  static constexpr int kThreads = kMoverWarps / 2 * kLanes;  // that load; as many store
  static constexpr int kSlotBytes = D.slot_bytes();
  static constexpr int kPieces = kSlotBytes / sizeof(Piece);  // in a slot
  static constexpr int kShare = [] {
    int share = 1;
    while (share < kMostShare && kRows * kPieces / share > kThreads) share *= 2;
    return share;
  }();
  static constexpr int kRowJobs = kPieces / kShare;
  static constexpr int kPieceUnits = sizeof(Piece) / sizeof(T);
  static constexpr int kFlags = D.flags_offset();
  static constexpr int kEntries = D.entries_offset();
  static constexpr int kInputs = D.inputs_offset();
  static constexpr int kOutputs = D.outputs_offset();
  static constexpr int kClusterUnits = S.blocks() * S.groups * kLanes;

 public:
  RECURRA_INLINE static void run(const typename Unit::Arguments& arguments, const Seat<S>& seat) {
    const Movers movers(arguments, seat);
    if (seat.warp < S.warps + kMoverWarps / 2) {
      movers.load_all();
    } else {
      movers.store_all();
    }
  }

 private:
  // A share of each block of one row. Its pieces lie kRowJobs apart.
  struct Job {
    int row;    // in the burst
    int index;  // among the pieces of a slot
    int unit;
    bool exists;

    template <class SomeBand>
    [[nodiscard]] RECURRA_INLINE bool within(SomeBand band, int piece) const {
      return width_of(band) == kClusterUnits || unit < width_of(band) - piece * kRowJobs * kPieceUnits;
    }
    // In the part of the dock that begins at `stage`.
    RECURRA_INLINE Piece* docked(Byte* stage, int slots, int slot, int piece) const {
      return reinterpret_cast<Piece*>(stage + row * slots * kSlotBytes) + index + (slot * kPieces + piece * kRowJobs);
    }
    template <class SomeBand>
    RECURRA_INLINE Piece* in_row(SomeBand band, const T* start, int block, int piece) const {
      return reinterpret_cast<Piece*>(const_cast<T*>(start) + static_cast<unsigned>(unit) + block * width_of(band)) +
             piece * kRowJobs;
    }
  };

  template <class SomeBand>
  RECURRA_INLINE static constexpr int width_of(SomeBand /*band*/) {
    return SomeBand::of_h && S.projection > 0 ? S.projection : S.hidden;
  }

  RECURRA_INLINE Movers(const typename Unit::Arguments& arguments, const Seat<S>& seat)
      : arguments_(arguments),
        seat_(seat),
        shared_(pinned_in_shared(shared_memory())),
        first_in_warp_(static_cast<unsigned>(seat.warp - S.warps) * kLanes % kThreads),
        first_unit_(pinned(seat.rank * S.groups * kLanes)),
        reversed_(arguments.sweeps[plane_index()].reversed),
        stride_(reversed_ == Unit::forward ? -1 : 1),
        first_step_(arguments.sweeps[plane_index()].first_step + (stride_ > 0 ? 0 : seat.steps - 1)),
        turns_((seat.steps + (S.burst - 1U)) / S.burst),
        length_(lane_index() < kRows ? length_of(arguments.sequences, sequence_of(lane_index())) : 0) {}

  [[nodiscard]] RECURRA_INLINE unsigned sequence_of(unsigned row) const {
    return seat_.tile_start + (S.burst > 1 ? row % S.sequences : row);
  }

  // Each lane looks up the row of its own index in the burst.
  [[nodiscard]] RECURRA_INLINE Position position(unsigned turn) const {
    const unsigned step = turn * S.burst + (S.burst > 1 ? lane_index() / S.sequences : 0);
    return Position::of(arguments_.sequences, sequence_of(lane_index()),
                        step < static_cast<unsigned>(seat_.steps) ? length_ : 0, first_step_ + step * stride_,
                        reversed_);
  }

  template <class Function>
  RECURRA_INLINE void for_each_job(Function function) const {
    constexpr unsigned count = kRows * kRowJobs;
    const auto pass = [&](unsigned first) {
      const unsigned job = first + first_in_warp_ + lane_index();
      const bool exists = count % kThreads == 0 || job < count;
      const int index = static_cast<int>(job % kRowJobs);
      function(Job{exists ? static_cast<int>(job / kRowJobs) : 0, index, first_unit_ + index * kPieceUnits, exists});
    };
    if constexpr (count <= (kShare > 1 ? 1 : 2) * kThreads) {
      RECURRA_UNROLL
      for (unsigned first = 0; first < count; first += kThreads) pass(first);
    } else {
      RECURRA_NO_UNROLL
      for (unsigned first = 0; first < count; first += kThreads) pass(first);
    }
  }

  RECURRA_INLINE void load_all() const {
    RECURRA_NO_UNROLL
    for (int turn = 1 - S.stages;; ++turn) {
      if (turn >= 0) {
        await_copies<S.stages - 2>();
        if (notes_entries() && arguments_.sequences.resets != nullptr) note_reset(turn);
        seat_.meet_block();
        if (static_cast<unsigned>(turn) == turns_) break;
      }
      request(turn + (S.stages - 1U));
      commit_copies();
    }
    await_copies<0>();
  }

  RECURRA_INLINE void request(unsigned turn) const {
    const Position own = position(turn);
    Byte* const stage = shared_ + kInputs + turn % S.stages * kRows * Unit::input_slots * kSlotBytes;
    for_each_job([&](const Job& job) {
      const Position at = {static_cast<int>(sequence_of(job.row)), static_cast<int>(shuffle(own.row, job.row)),
                           Unit::forward ? 0 : static_cast<int>(shuffle(own.earlier_row, job.row))};
      if (!job.exists) return;
      Unit::for_each_input(arguments_, at, [&](auto band, const T* start, bool exists) {
        RECURRA_UNROLL
        for (int i = 0; i < kShare * band.count; ++i) {
          const int piece = i / band.count;
          const int block = i % band.count;
          copy(job.docked(stage, Unit::input_slots, band.first + block, piece), job.in_row(band, start, block, piece),
               exists && at.row != Position::none && job.within(band, piece));
        }
      });
    });
    if (notes_entries()) request_entry(turn, own);
  }

  // A reset flag comes with the word that holds it, unless that juts out of the tensor. Until it has, the entry's
  // second byte keeps its place in that word.
  RECURRA_INLINE void request_entry(unsigned turn, const Position& own) const {
    auto entry = static_cast<unsigned>(own.entry(0));
    if (arguments_.sequences.resets != nullptr) {
      const int row = own.flag_row(arguments_.sequences, reversed_);
      const Byte* flag = arguments_.sequences.resets + row;
      const int before = static_cast<int>(reinterpret_cast<unsigned long long>(flag) % 4);
      if (row == Position::none || (row >= before && row - before <= arguments_.sequences.rows - 4)) {
        copy_bytes(&word(kFlags, turn), flag - before, row == Position::none ? 0 : before + 1);
      } else {
        word(kFlags, turn) = static_cast<unsigned>(*flag) << before * 8;
      }
      entry |= before * 8 << 8;
    }
    word(kEntries, turn) = entry;
  }
  RECURRA_INLINE void note_reset(unsigned turn) const {
    unsigned& entry = word(kEntries, turn);
    entry = word(kFlags, turn) >> (entry >> 8) != 0 ? static_cast<unsigned>(Entry::reset) : entry & 0xff;
  }
  [[nodiscard]] RECURRA_INLINE bool notes_entries() const { return first_in_warp_ > 0 && lane_index() < kRows; }
  [[nodiscard]] RECURRA_INLINE unsigned& word(int offset, unsigned turn) const {
    return reinterpret_cast<unsigned*>(shared_ + offset)[turn % S.stages * kRows + lane_index()];
  }

  RECURRA_INLINE void store_all() const {
    seat_.meet_block();
    RECURRA_NO_UNROLL
    for (unsigned turn = 0; turn < turns_; ++turn) {
      const int own_row = position(turn).row;
      seat_.meet_block();
      Byte* const stage = shared_ + kOutputs + turn % 2 * kRows * Unit::output_slots * kSlotBytes;
      for_each_job([&](const Job& job) {
        const auto row = static_cast<int>(shuffle(own_row, job.row));
        if (row == Position::none || !job.exists) return;
        RECURRA_UNROLL
        for (int piece = 0; piece < kShare; ++piece) {
          Piece slots[Unit::output_slots];
          RECURRA_UNROLL
          for (int slot = 0; slot < Unit::output_slots; ++slot)
            slots[slot] = *job.docked(stage, Unit::output_slots, slot, piece);
          store(job, piece, row, false, [&](int slot) { return slots[slot]; });
        }
      });
    }
    for_each_job([&](const Job& job) {
      if (job.row >= S.sequences || !job.exists) return;
      for_each_padding_row(arguments_.sequences, arguments_.sweeps[plane_index()], sequence_of(job.row), [&](int row) {
        RECURRA_NO_UNROLL
        for (int piece = 0; piece < kShare; ++piece) store(job, piece, row, true, [](int /*slot*/) { return Piece{}; });
      });
    });
  }

  template <class PieceOfSlot>
  RECURRA_INLINE void store(const Job& job, int piece, int row, bool padding, PieceOfSlot piece_of) const {
    Unit::for_each_output(arguments_, row, padding, [&](auto band, T* start) {
      if (!job.within(band, piece)) return;
      RECURRA_UNROLL
      for (int block = 0; block < band.count; ++block)
        store_global(job.in_row(band, start, block, piece), piece_of(band.first + block));
    });
  }

  RECURRA_INLINE static void copy(Words4* shared, const Words4* global, bool exists) {
    copy_16_bytes(shared, global, exists);
  }
  RECURRA_INLINE static void copy(unsigned* shared, const unsigned* global, bool exists) {
    copy_bytes(shared, global, exists ? 4 : 0);
  }
  RECURRA_INLINE static void copy(unsigned short* shared, const unsigned short* global, bool exists) {
    *shared = exists ? *global : 0;
  }

  const typename Unit::Arguments& arguments_;
  const Seat<S>& seat_;
  Byte* shared_;
  unsigned first_in_warp_;  // this warp's first thread, among those that load or those that store
  int first_unit_;
  bool reversed_;
  int stride_;
  int first_step_;
  unsigned turns_;
  int length_;
};

// Moves the widest pieces that the widths allow, or single elements if a caller's tensor is less aligned.
template <class Unit, DockTiling D>
RECURRA_INLINE void run_movers(const typename Unit::Arguments& arguments, const Seat<D.tiling>& seat) {
  constexpr int common = (D.tiling.hidden | D.tiling.projection) * D.element_bytes;
  constexpr int widest = common % 16 == 0 ? 16 : (common % 4 == 0 ? 4 : 2);
  if (widest == D.element_bytes || arguments.aligned) {
    Movers<Unit, D, typename PieceOf<widest>::Type, 16 / widest>::run(arguments, seat);
  } else {
    Movers<Unit, D, typename PieceOf<D.element_bytes>::Type, 1>::run(arguments, seat);
  }
}

}  // namespace recurra::gpu
