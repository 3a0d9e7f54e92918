// The threads that run a small layer's cells, one each. They touch only shared memory, but at both ends.
#pragma once

#include "backends/gpu/recurrence/backward_unit.cuh"
#include "backends/gpu/recurrence/global_io.cuh"
#include "backends/gpu/recurrence/warp/products.cuh"

namespace recurra::gpu::warp {

template <class Unit, Layout L>
class Cells {
  using T = typename Unit::Stored;
  using V = typename Unit::V;
  static constexpr Tiling S = L.tiling;
  static constexpr int kCells = L.cells();
  static constexpr int kOutputs = L.forward ? L.gates : 1;  // of a product, for each cell
  static constexpr int kInputs = L.forward ? 1 : L.gates;
  static constexpr int kPaddedRows = L.padded_rows();
  static constexpr int kGatePitch = L.gate_pitch();
  static constexpr int kFeed = L.feed_at();
  static constexpr int kFeedSums = L.feed_sums_at() - L.sums_at();
  static constexpr int kSlot = L.slot_bytes() / sizeof(T);
  static constexpr int kRecordBytes = L.record_bytes();
  static constexpr int kInputsOffset = L.inputs_offset();
  static constexpr int kFeedOffset = L.feed_offset();
  static constexpr int kOutputsOffset = L.outputs_offset();
  static constexpr bool kHasFeed = L.feed_vectors() > 0;
  static constexpr bool kRowsAreGates = L.rows_are_gates();
  static constexpr bool kAllExist = kCells == L.cell_threads();

 public:
  // Threads past the last cell write nothing.
  RECURRA_INLINE Cells(const typename Unit::Arguments& recurrence, int thread)
      : recurrence_(recurrence),
        exists_(kAllExist || thread < kCells),
        layer_(S.layers == 1 ? 0 : least(thread / S.hidden, S.layers - 1)),
        level_(Schedule<L>::level_of(layer_)),
        unit_(recurrence, plane_index() + level_, thread % S.hidden),
        state_(unit_.begin(Schedule<L>::sequence(), recurrence.resumes)) {
    constexpr Layout layout = L;
    const int index = unit_.index();
    const int group = kRowsAreGates ? index : index / S.rows;
    operand_ = in_shared<V>(layer_ * layout.operand_pitch() + index);
    feed_ = in_shared<V>(kFeed + (L.forward ? layer_ + 1 : layer_ - 1) * layout.feed_pitch() + index);
    sums_ = in_shared<V>(layout.sums_at() + layer_ * layout.sum_pitch() + group * layout.group_pitch() +
                         (kRowsAreGates ? 0 : index % S.rows));
    if (L.forward) put(operand_, state_[0]);
  }

  RECURRA_INLINE void begin_burst(unsigned tick) {
    record_ = record_of<L>(layer_, tick);
    if constexpr (!L.forward) {
      const unsigned last = tick - 1;
      if (tick > 0 && dbias_.is_due(last) && exists_)
        dbias_.flush(recurrence_, unit_, static_cast<int>(Schedule<L>::sequence()), last);
    }
  }

  // All reads come before any write, which the compiler could not move them past.
  RECURRA_INLINE void first_phase() {
    const T* staged = reinterpret_cast<const T*>(record_ + kInputsOffset) + unit_.index();
    entry_ = *reinterpret_cast<const Entry*>(record_);
    if (!S.resets && entry_ != Entry::none) entry_ = Entry::carried;  // as it is, but now the compiler knows
    Values<V, kOutputs> fed = {};
    if constexpr (kHasFeed) fed = add_up<0, S.splits>(sums_ + kFeedSums);
    if constexpr (S.input == 0) {
      RECURRA_UNROLL
      for (int slot = 0; slot < Unit::input_slots; ++slot) inputs_[slot] = widen(staged[slot * kSlot]);
    }
    const bool follows = Schedule<L>::kLevels > 1 && (L.forward ? level_ > 0 : level_ + 1 < Schedule<L>::kLevels);
    if (S.input > 0 || follows) {
      RECURRA_UNROLL
      for (int g = 0; g < kOutputs; ++g) inputs_[Unit::Fed::first + g] = fed[g];
    }

    if (exists_) hand_on(follows);
    if constexpr (!L.forward) dbias_.add(step_);
    record_ += kRecordBytes;
  }

  RECURRA_INLINE void second_phase() {
    const Values<V, kOutputs> product = add_up<0, S.splits>(sums_);
    if constexpr (L.forward) {
      step_ = unit_.forward(state_, entry_, inputs_, product);
      put(operand_, state_[0]);
    } else {
      state_[0] += product[0];
      step_ = unit_.backward(state_, entry_, inputs_, unit_.dh(state_, entry_, inputs_));
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) put(operand_ + g * kGatePitch, step_.operand[g]);
    }
  }

  RECURRA_INLINE void finish(unsigned ticks) {
    if (!exists_) return;
    unit_.end(Schedule<L>::sequence(), state_, !recurrence_.concludes);
    if constexpr (!L.forward) dbias_.flush(recurrence_, unit_, static_cast<int>(Schedule<L>::sequence()), ticks - 1);
    GlobalIo<Unit>::clear_padding(recurrence_, unit_, Schedule<L>::sequence());
  }

 private:
  struct NoSums {};

  // Gives the products their next feeds, and the producer the last tick's outputs.
  RECURRA_INLINE void hand_on(bool follows) const {
    const int index = unit_.index();
    const T* arrived = reinterpret_cast<const T*>(record_ + kFeedOffset) + index;
    if (S.blocks > 1 && follows) {
      Values<V, kInputs> relayed;
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) relayed[g] = widen(arrived[g * kSlot]);
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) *in_shared<V>(kFeed + g * kGatePitch + index) = relayed[g];
    }
    RECURRA_UNROLL
    for (int first = 0; first < S.input; first += S.hidden) {
      const bool within = first + S.hidden <= S.input || first + index < S.input;
      if (level_ == 0 && within) *in_shared<V>(kFeed + first + index) = widen(arrived[first]);
    }
    if (S.layers > 1 && (L.forward ? layer_ + 1 < S.layers : layer_ > 0)) {
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) feed_[g * kGatePitch] = step_.outputs[g];
    }
    T* outputs = reinterpret_cast<T*>(record_ + kOutputsOffset) + index;
    RECURRA_UNROLL
    for (int slot = 0; slot < Unit::output_slots; ++slot) outputs[slot * kSlot] = rounded<T>(step_.outputs[slot]);
  }

  RECURRA_INLINE void put(V* to, V value) const {
    if (exists_) *to = value;
  }

  // Pairwise, which shortens the chain of additions.
  template <int kFirst, int kCount>
  RECURRA_INLINE static Values<V, kOutputs> add_up(const V* sums) {
    Values<V, kOutputs> total;
    if constexpr (kCount == 1) {
      const auto run = *reinterpret_cast<const Run<V, kRowsAreGates ? kPaddedRows : 1>*>(sums + kFirst * kPaddedRows);
      RECURRA_UNROLL
      for (int g = 0; g < kOutputs; ++g) total[g] = run.of[g];
    } else {
      const auto low = add_up<kFirst, kCount / 2>(sums);
      const auto high = add_up<kFirst + kCount / 2, kCount - kCount / 2>(sums);
      RECURRA_UNROLL
      for (int g = 0; g < kOutputs; ++g) total[g] = low[g] + high[g];
    }
    return total;
  }

  const typename Unit::Arguments& recurrence_;
  bool exists_;
  int layer_;
  int level_;
  const Unit unit_;
  typename Unit::State state_;
  unsigned char* record_ = nullptr;
  Entry entry_ = Entry::none;
  typename Unit::Inputs inputs_ = {};
  typename Unit::Step step_ = {};
  Either<L.forward, NoSums, BiasSums<Unit>> dbias_;
  V* operand_;
  V* feed_;  // of the layer that this one feeds
  const V* sums_;
};

}  // namespace recurra::gpu::warp
