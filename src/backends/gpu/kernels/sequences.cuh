// Walking through the steps of a batch, whether dense, packed or padded.
#pragma once

#include "backends/gpu/kernels/numbers.cuh"

namespace recurra::gpu {

// Zero past the end of the batch.
RECURRA_INLINE int length_of(const Sequences& sequences, unsigned sequence) {
  if (sequence >= static_cast<unsigned>(sequences.batch)) return 0;
  return sequences.lengths == nullptr ? sequences.steps : sequences.lengths[sequence];
}

RECURRA_INLINE bool is_padded(const Sequences& sequences) {
  return sequences.lengths != nullptr && sequences.offsets == nullptr;
}

// Meaningless, but safe, for a step outside the batch.
RECURRA_INLINE int offset_of(const Sequences& sequences, int step) {
  const auto index = static_cast<unsigned>(step);
  auto offset = static_cast<int>(index * static_cast<unsigned>(sequences.batch));
  load_if(sequences.offsets != nullptr && index < static_cast<unsigned>(sequences.steps), offset,
          sequences.offsets + index);
  return offset;
}

// A step, and the one whose state enters it.
struct Moment {
  static constexpr int never = 0x7fffffff;  // a step that no sequence reaches

  int step;
  int offset;
  int earlier_step;
  int earlier_offset;

  RECURRA_INLINE static Moment at(const Sequences& sequences, int step, bool reversed) {
    const int earlier = reversed ? step + 1 : step - 1;
    return {step, offset_of(sequences, step), earlier, offset_of(sequences, earlier)};
  }

  // Sums wrap, since rows are also worked out for steps that a sequence does not reach.
  [[nodiscard]] RECURRA_INLINE int row(unsigned sequence) const { return static_cast<int>(offset + sequence); }
  [[nodiscard]] RECURRA_INLINE int earlier_row(unsigned sequence) const {
    return static_cast<int>(earlier_offset + sequence);
  }

  [[nodiscard]] RECURRA_INLINE bool has_earlier(int length) const {
    return static_cast<unsigned>(earlier_step) < static_cast<unsigned>(length);
  }
};

// The steps of a resident kernel, in order. Row offsets are looked up some steps before they are needed, so that a
// packed batch adds no load to the chain of a step.
template <bool kForwardPass>
class Walk {
 public:
  static constexpr int lookahead = 3;

  RECURRA_INLINE Walk(const Sequences& sequences, const Sweep& sweep, int longest) : sequences_(sequences) {
    const int end = longest < sweep.end_step ? longest : sweep.end_step;
    remaining_ = end > sweep.first_step ? end - sweep.first_step : 0;
    stride_ = pinned(sweep.reversed == kForwardPass ? -1 : 1);
    step_ = stride_ > 0 ? sweep.first_step : end - 1;
    RECURRA_UNROLL
    for (int i = 0; i <= lookahead; ++i) offsets_[i] = offset_of(sequences_, step_after(i));
  }

  [[nodiscard]] RECURRA_INLINE bool done() const { return remaining_ == 0; }

  RECURRA_INLINE void advance() {
    --remaining_;
    step_ += stride_;
    RECURRA_UNROLL
    for (int i = 0; i < lookahead; ++i) offsets_[i] = offsets_[i + 1];
    offsets_[lookahead] = offset_of(sequences_, step_after(lookahead));
  }

  // The step that comes `kAhead` after the current one. Its earlier step is known only where that is ahead too.
  template <int kAhead>
  [[nodiscard]] RECURRA_INLINE Moment moment() const {
    constexpr int earlier = kForwardPass ? kAhead - 1 : kAhead + 1;
    return {kAhead < remaining_ ? step_after(kAhead) : Moment::never, offsets_[kAhead], step_after(earlier),
            offsets_[earlier >= 0 && earlier <= lookahead ? earlier : 0]};
  }

  [[nodiscard]] RECURRA_INLINE Moment first() const {
    Moment result = moment<0>();
    result.earlier_offset = offset_of(sequences_, result.earlier_step);
    return result;
  }

 private:
  // Wraps, where a signed sum could overflow.
  [[nodiscard]] RECURRA_INLINE int step_after(int count) const {
    return static_cast<int>(static_cast<unsigned>(step_) + static_cast<unsigned>(count * stride_));
  }

  const Sequences& sequences_;
  int step_;
  int stride_;
  int remaining_;
  int offsets_[lookahead + 1];
};

}  // namespace recurra::gpu
