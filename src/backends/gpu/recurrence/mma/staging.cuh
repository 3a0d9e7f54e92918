// Where the cells of a resident kernel find their inputs and leave their outputs. Producers fill it and empty it.
#pragma once

#include "backends/gpu/recurrence/mma/thread_coords.cuh"

namespace recurra::gpu::mma {

template <class Unit, StagingTiling D>
class Staging {
  using T = typename Unit::Stored;
  static constexpr Tiling S = D.tiling;
  static constexpr int kSlotBytes = D.slot_bytes();
  static constexpr int kRoundSequences = S.sequences_a_round();
  static constexpr bool kWhole = S.hidden == S.blocks() * S.groups * kLanes;
  static_assert(D.inputs == Unit::input_slots && D.outputs == Unit::output_slots && D.element_bytes == sizeof(T));

 public:
  RECURRA_INLINE explicit Staging(const ThreadCoords<S>& coords) : has_cell_(kWhole || coords.unit() < S.hidden) {
    constexpr int entries = D.entries_offset();
    constexpr int inputs = D.inputs_offset();
    constexpr int outputs = D.outputs_offset();
    const int unit = (coords.warp % S.groups * kLanes + lane_index()) * sizeof(T);
    entries_ = pinned_in_shared(shared_memory() + entries + coords.first_sequence * sizeof(Entry));
    inputs_ = pinned_in_shared(shared_memory() + inputs + coords.first_sequence * D.inputs * kSlotBytes + unit);
    outputs_ = pinned_in_shared(shared_memory() + outputs + coords.first_sequence * D.outputs * kSlotBytes + unit);
  }

  [[nodiscard]] RECURRA_INLINE Entry entry(unsigned turn, int round) const {
    const Entry entry = reinterpret_cast<const Entry*>(entries_ + turn % (S.stages * S.burst) * S.sequences *
                                                                      sizeof(Entry))[round * kRoundSequences];
    return has_cell_ ? entry : Entry::none;
  }

  // Anything, where the entry is none.
  [[nodiscard]] RECURRA_INLINE typename Unit::Inputs inputs(unsigned turn, int round) const {
    const unsigned char* stage = inputs_ + turn % (S.stages * S.burst) * S.sequences * D.inputs * kSlotBytes;
    typename Unit::Inputs values;
    RECURRA_UNROLL
    for (int slot = 0; slot < D.inputs; ++slot) {
      values[slot] =
          widen(*reinterpret_cast<const T*>(stage + (round * kRoundSequences * D.inputs + slot) * kSlotBytes));
    }
    return values;
  }

  RECURRA_INLINE void leave(unsigned turn, int round, const typename Unit::Step& step) const {
    unsigned char* stage = outputs_ + turn % (2 * S.burst) * S.sequences * D.outputs * kSlotBytes;
    RECURRA_UNROLL
    for (int slot = 0; slot < D.outputs; ++slot) {
      *reinterpret_cast<T*>(stage + (round * kRoundSequences * D.outputs + slot) * kSlotBytes) =
          rounded<T>(step.outputs[slot]);
    }
  }

 private:
  bool has_cell_;
  unsigned char* entries_;
  unsigned char* inputs_;
  unsigned char* outputs_;
};

}  // namespace recurra::gpu::mma
