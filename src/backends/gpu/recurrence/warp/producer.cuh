// The warp that moves one layer's rows between global memory and its staging buffers, a burst of ticks at a time. It
// alone knows where rows lie and how long the sequence is. A few lanes share each tick's row.
#pragma once

#include "backends/gpu/recurrence/copies.cuh"
#include "backends/gpu/recurrence/warp/schedule.cuh"

namespace recurra::gpu::warp {

template <class Unit, Layout L, class Vector>
class Producer {
  using T = typename Unit::Stored;
  static constexpr Tiling S = L.tiling;
  static constexpr int kRowLanes = kLanes / S.burst;
  static constexpr int kSlotBytes = L.slot_bytes();
  static constexpr int kInputs = L.inputs_offset();
  static constexpr int kFeed = L.feed_offset();
  static constexpr int kOutputs = L.outputs_offset();

 public:
  RECURRA_INLINE Producer(const typename Unit::Arguments& arguments, const Schedule<L>& schedule, int layer)
      : arguments_(arguments),
        schedule_(schedule),
        layer_(layer),
        level_(Schedule<L>::level_of(layer)),
        plane_(plane_index() + level_),
        reversed_(arguments.ranges[plane_index()].reversed) {}

  // Starts to read the burst that begins with this tick. Returns the entry of this lane's tick, for land().
  [[nodiscard]] RECURRA_INLINE Entry request(unsigned first_tick) const {
    const unsigned tick = first_tick + lane_index() / kRowLanes;
    unsigned char* record = record_of<L>(layer_, tick);
    const Position at = position(tick);
    if constexpr (S.input > 0) {
      using Widest = VectorFor<S.input * sizeof(T)>;
      const int row = position(tick + 1).row;
      const T* x = element<const T>(arguments_.x, S.input, row, 0);
      if (level_ == 0 && reinterpret_cast<unsigned long long>(arguments_.x) % sizeof(Widest) == 0) {
        read<Widest, S.input, 1>(record + kFeed, x, row != Position::none);
      } else if (level_ == 0 && sizeof(Widest) > sizeof(T)) {
        read<VectorFor<sizeof(T)>, S.input, 1>(record + kFeed, x, row != Position::none);
      }
    } else if (!L.forward || level_ == 0) {
      Unit::for_each_input(arguments_, plane_, at, [&](auto band, const T* start, bool exists) {
        read<Vector, S.hidden, band.count>(record + kInputs + band.first * kSlotBytes, start,
                                           exists && at.row != Position::none);
      });
    }
    commit_copies();
    const int flag_row = at.flag_row(arguments_.sequences, reversed_);
    return at.entry(flag_row == Position::none ? 0 : arguments_.sequences.resets[flag_row]);
  }

  RECURRA_INLINE void land(unsigned first_tick, Entry entry) const {
    if (lane_index() % kRowLanes == 0)
      *reinterpret_cast<Entry*>(record_of<L>(layer_, first_tick + lane_index() / kRowLanes)) = entry;
    await_copies<0>();
  }

  RECURRA_INLINE void store(unsigned first_tick) const {
    const unsigned tick = first_tick + lane_index() / kRowLanes;
    const int row = position(tick - 1).row;
    if (row == Position::none) return;
    const unsigned char* outputs = record_of<L>(layer_, tick) + kOutputs;
    Unit::for_each_output(arguments_, plane_, row, false, [&](auto band, T* start) {
      for_each_vector<Vector, S.hidden, band.count>([&](int block, int index) {
        store_global(reinterpret_cast<Vector*>(start + block * S.hidden) + index,
                     reinterpret_cast<const Vector*>(outputs + (band.first + block) * kSlotBytes)[index]);
      });
    });
  }

 private:
  [[nodiscard]] RECURRA_INLINE Position position(unsigned tick) const {
    const unsigned turn = tick - 1 - kLag * (L.forward ? level_ : Schedule<L>::kLevels - 1 - level_);
    const unsigned step = schedule_.first_step + (reversed_ == L.forward ? schedule_.steps - 1 - turn : turn);
    const bool exists = turn < static_cast<unsigned>(schedule_.steps);
    return Position::of(arguments_.sequences, Schedule<L>::sequence(), exists ? schedule_.length : 0, step, reversed_);
  }

  // Calls function(block, index in the block) for this lane's share of some blocks of a row.
  template <class Piece, int kWidth, int kBlocks, class Function>
  RECURRA_INLINE static void for_each_vector(Function function) {
    constexpr int count = kWidth * sizeof(T) / sizeof(Piece);
    constexpr int at_once = least(ceil_div(count, kRowLanes), ceil_div(sizeof(Piece) == 16 ? 4 : 12, kBlocks));
    RECURRA_NO_UNROLL
    for (int first = 0; first < count; first += at_once * kRowLanes) {
      RECURRA_UNROLL
      for (int i = 0; i < at_once * kBlocks; ++i) {
        const int index = first + i / kBlocks * kRowLanes + lane_index() % kRowLanes;
        if (count % (at_once * kRowLanes) == 0 || index < count) function(i % kBlocks, index);
      }
    }
  }

  template <class Piece, int kWidth, int kBlocks>
  RECURRA_INLINE static void read(unsigned char* slots, const T* start, bool exists) {
    for_each_vector<Piece, kWidth, kBlocks>([&](int block, int index) {
      start_copy(reinterpret_cast<Piece*>(slots + block * kSlotBytes) + index,
                 reinterpret_cast<const Piece*>(start + block * kWidth) + index, exists);
    });
  }

  const typename Unit::Arguments& arguments_;
  const Schedule<L>& schedule_;
  int layer_;
  int level_;
  int plane_;
  bool reversed_;
};

}  // namespace recurra::gpu::warp
