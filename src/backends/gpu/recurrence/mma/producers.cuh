// The warps of a resident kernel that move rows between global memory and the block's staging buffers, and that alone
// know where rows lie and how long sequences are. The other warps then touch only shared memory, at fixed addresses,
// and nothing but arithmetic and the exchange is left in the chain of a step.
//
// All warps meet once before the cells of each burst of steps, and once after the last. By the meeting before burst n,
// its inputs have landed, and the outputs of burst n - 2 have left.
#pragma once

#include "backends/gpu/recurrence/copies.cuh"
#include "backends/gpu/recurrence/mma/thread_coords.cuh"

namespace recurra::gpu::mma {

// A thread moves the same few units, a Vector, of every block of a row. Finding a row takes longer than moving a vector
// of it, so where vectors are narrow, a thread may move up to kMostShare of them.
template <class Unit, StagingTiling D, class Vector, int kMostShare>
class Producers {
  using T = typename Unit::Stored;
  using Byte = unsigned char;
  static constexpr Tiling S = D.tiling;
  static constexpr int kRows = S.burst_rows();
  static_assert(kRows <= kLanes);
  static constexpr int kThreads = kProducerWarps / 2 * kLanes;  // that load; as many store
  static constexpr int kSlotBytes = D.slot_bytes();
  static constexpr int kVectors = kSlotBytes / sizeof(Vector);  // in a slot
  static constexpr int kShare = [] {
    int share = 1;
    while (share < kMostShare && kRows * kVectors / share > kThreads) share *= 2;
    return share;
  }();
  static constexpr int kRowJobs = kVectors / kShare;
  static constexpr int kVectorUnits = sizeof(Vector) / sizeof(T);
  static constexpr int kFlags = D.flags_offset();
  static constexpr int kEntries = D.entries_offset();
  static constexpr int kInputs = D.inputs_offset();
  static constexpr int kOutputs = D.outputs_offset();
  static constexpr int kClusterUnits = S.blocks() * S.groups * kLanes;

 public:
  RECURRA_INLINE static void run(const typename Unit::Arguments& arguments, const ThreadCoords<S>& coords) {
    const Producers producers(arguments, coords);
    if (coords.warp < S.warps + kProducerWarps / 2) {
      producers.load_all();
    } else {
      producers.store_all();
    }
  }

 private:
  // A share of each block of one row. Its vectors lie kRowJobs apart.
  struct Job {
    int row;    // in the burst
    int index;  // among the vectors of a slot
    int unit;
    bool exists;

    template <class SomeBand>
    [[nodiscard]] RECURRA_INLINE bool within(SomeBand band, int vector) const {
      return width_of(band) == kClusterUnits || unit < width_of(band) - vector * kRowJobs * kVectorUnits;
    }
    // In the part of the staging buffers that begins at `stage`.
    RECURRA_INLINE Vector* staged(Byte* stage, int slots, int slot, int vector) const {
      return reinterpret_cast<Vector*>(stage + row * slots * kSlotBytes) + index +
             (slot * kVectors + vector * kRowJobs);
    }
    template <class SomeBand>
    RECURRA_INLINE Vector* in_row(SomeBand band, const T* start, int block, int vector) const {
      return reinterpret_cast<Vector*>(const_cast<T*>(start) + static_cast<unsigned>(unit) + block * width_of(band)) +
             vector * kRowJobs;
    }
  };

  template <class SomeBand>
  RECURRA_INLINE static constexpr int width_of(SomeBand /*band*/) {
    return SomeBand::of_h && S.projection > 0 ? S.projection : S.hidden;
  }

  RECURRA_INLINE Producers(const typename Unit::Arguments& arguments, const ThreadCoords<S>& coords)
      : arguments_(arguments),
        coords_(coords),
        shared_(pinned_in_shared(shared_memory())),
        first_in_warp_(static_cast<unsigned>(coords.warp - S.warps) * kLanes % kThreads),
        first_unit_(pinned(coords.rank * S.groups * kLanes)),
        reversed_(arguments.ranges[plane_index()].reversed),
        stride_(reversed_ == Unit::is_forward ? -1 : 1),
        first_step_(arguments.ranges[plane_index()].first_step + (stride_ > 0 ? 0 : coords.steps - 1)),
        bursts_((coords.steps + (S.burst - 1U)) / S.burst),
        length_(lane_index() < kRows ? length_of(arguments.sequences, sequence_of(lane_index())) : 0) {}

  [[nodiscard]] RECURRA_INLINE unsigned sequence_of(unsigned row) const {
    return coords_.tile_start + (S.burst > 1 ? row % S.sequences : row);
  }

  // Each lane looks up the row of its own index in the burst.
  [[nodiscard]] RECURRA_INLINE Position position(unsigned burst) const {
    const unsigned step = burst * S.burst + (S.burst > 1 ? lane_index() / S.sequences : 0);
    return Position::of(arguments_.sequences, sequence_of(lane_index()),
                        step < static_cast<unsigned>(coords_.steps) ? length_ : 0, first_step_ + step * stride_,
                        reversed_);
  }

  template <class Function>
  RECURRA_INLINE void for_each_job(Function function) const {
    constexpr unsigned count = kRows * kRowJobs;
    const auto pass = [&](unsigned first) {
      const unsigned job = first + first_in_warp_ + lane_index();
      const bool exists = count % kThreads == 0 || job < count;
      const int index = static_cast<int>(job % kRowJobs);
      function(Job{exists ? static_cast<int>(job / kRowJobs) : 0, index, first_unit_ + index * kVectorUnits, exists});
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
    for (int burst = 1 - S.stages;; ++burst) {
      if (burst >= 0) {
        await_copies<S.stages - 2>();
        if (notes_entries() && arguments_.sequences.resets != nullptr) note_reset(burst);
        coords_.meet_block();
        if (static_cast<unsigned>(burst) == bursts_) break;
      }
      request(burst + (S.stages - 1U));
      commit_copies();
    }
    await_copies<0>();
  }

  RECURRA_INLINE void request(unsigned burst) const {
    const Position own = position(burst);
    Byte* const stage = shared_ + kInputs + burst % S.stages * kRows * Unit::input_slots * kSlotBytes;
    for_each_job([&](const Job& job) {
      const Position at = {static_cast<int>(sequence_of(job.row)), static_cast<int>(shuffle(own.row, job.row)),
                           Unit::is_forward ? 0 : static_cast<int>(shuffle(own.earlier_row, job.row))};
      if (!job.exists) return;
      Unit::for_each_input(arguments_, plane_index(), at, [&](auto band, const T* start, bool exists) {
        RECURRA_UNROLL
        for (int i = 0; i < kShare * band.count; ++i) {
          const int vector = i / band.count;
          const int block = i % band.count;
          start_copy(job.staged(stage, Unit::input_slots, band.first + block, vector),
                     job.in_row(band, start, block, vector),
                     exists && at.row != Position::none && job.within(band, vector));
        }
      });
    });
    if (notes_entries()) request_entry(burst, own);
  }

  // A reset flag comes with the word that holds it, unless that juts out of the tensor. Until the word has
  // landed, the second byte of the entry holds the flag's shift within it.
  RECURRA_INLINE void request_entry(unsigned burst, const Position& own) const {
    auto entry = static_cast<unsigned>(own.entry(0));
    if (arguments_.sequences.resets != nullptr) {
      const int row = own.flag_row(arguments_.sequences, reversed_);
      const Byte* flag = arguments_.sequences.resets + row;
      const int before = static_cast<int>(reinterpret_cast<unsigned long long>(flag) % 4);
      if (row == Position::none || (row >= before && row - before <= arguments_.sequences.rows - 4)) {
        copy_bytes(&word(kFlags, burst), flag - before, row == Position::none ? 0 : before + 1);
      } else {
        word(kFlags, burst) = static_cast<unsigned>(*flag) << before * 8;
      }
      entry |= before * 8 << 8;
    }
    word(kEntries, burst) = entry;
  }
  RECURRA_INLINE void note_reset(unsigned burst) const {
    unsigned& entry = word(kEntries, burst);
    entry = word(kFlags, burst) >> (entry >> 8) != 0 ? static_cast<unsigned>(Entry::reset) : entry & 0xff;
  }
  [[nodiscard]] RECURRA_INLINE bool notes_entries() const { return first_in_warp_ > 0 && lane_index() < kRows; }
  [[nodiscard]] RECURRA_INLINE unsigned& word(int offset, unsigned burst) const {
    return reinterpret_cast<unsigned*>(shared_ + offset)[burst % S.stages * kRows + lane_index()];
  }

  RECURRA_INLINE void store_all() const {
    coords_.meet_block();
    RECURRA_NO_UNROLL
    for (unsigned burst = 0; burst < bursts_; ++burst) {
      const int own_row = position(burst).row;
      coords_.meet_block();
      Byte* const stage = shared_ + kOutputs + burst % 2 * kRows * Unit::output_slots * kSlotBytes;
      for_each_job([&](const Job& job) {
        const auto row = static_cast<int>(shuffle(own_row, job.row));
        if (row == Position::none || !job.exists) return;
        RECURRA_UNROLL
        for (int vector = 0; vector < kShare; ++vector) {
          Vector slots[Unit::output_slots];
          RECURRA_UNROLL
          for (int slot = 0; slot < Unit::output_slots; ++slot)
            slots[slot] = *job.staged(stage, Unit::output_slots, slot, vector);
          store(job, vector, row, false, [&](int slot) { return slots[slot]; });
        }
      });
    }
    for_each_job([&](const Job& job) {
      if (job.row >= S.sequences || !job.exists) return;
      for_each_padding_row(arguments_.sequences, arguments_.ranges[plane_index()], sequence_of(job.row), [&](int row) {
        RECURRA_NO_UNROLL
        for (int vector = 0; vector < kShare; ++vector)
          store(job, vector, row, true, [](int /*slot*/) { return Vector{}; });
      });
    });
  }

  template <class VectorOfSlot>
  RECURRA_INLINE void store(const Job& job, int vector, int row, bool padding, VectorOfSlot vector_of) const {
    Unit::for_each_output(arguments_, plane_index(), row, padding, [&](auto band, T* start) {
      if (!job.within(band, vector)) return;
      RECURRA_UNROLL
      for (int block = 0; block < band.count; ++block)
        store_global(job.in_row(band, start, block, vector), vector_of(band.first + block));
    });
  }

  const typename Unit::Arguments& arguments_;
  const ThreadCoords<S>& coords_;
  Byte* shared_;
  unsigned first_in_warp_;  // this warp's first thread, among those that load or those that store
  int first_unit_;
  bool reversed_;
  int stride_;
  int first_step_;
  unsigned bursts_;
  int length_;
};

// Moves the widest vectors that the widths allow, or single elements if a caller's tensor is less aligned.
template <class Unit, StagingTiling D>
RECURRA_INLINE void run_producers(const typename Unit::Arguments& arguments, const ThreadCoords<D.tiling>& coords) {
  constexpr int common = (D.tiling.hidden | D.tiling.projection) * D.element_bytes;
  constexpr int widest = sizeof(VectorFor<common>);
  if (widest == D.element_bytes || arguments.aligned) {
    Producers<Unit, D, VectorFor<widest>, 16 / widest>::run(arguments, coords);
  } else {
    Producers<Unit, D, VectorFor<D.element_bytes>, 1>::run(arguments, coords);
  }
}

}  // namespace recurra::gpu::mma
