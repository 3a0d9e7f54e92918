// One thread's share of a layer's two products. It reads its weights once, where they lie, and multiplies by FMA.
#pragma once

#include "backends/gpu/recurrence/warp/schedule.cuh"
#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu::warp {

// Values that one instruction can read or write.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Run {
  T of[kCount];
};

template <class V>
RECURRA_INLINE V* in_shared(int offset) {
  return reinterpret_cast<V*>(shared_memory()) + offset;
}

template <class T, Layout L>
class Products {
  using V = Wide<T>;
  using Vector = Run<V, kVector>;
  static constexpr Tiling S = L.tiling;
  static constexpr int kRecurrent = L.recurrent_vectors();
  static constexpr int kFeed = L.feed_vectors();
  static constexpr int kThreads = L.product_threads();
  static constexpr int kLayerThreads = L.layer_threads();
  static constexpr int kGatePitch = L.gate_pitch();
  static constexpr int kPaddedRows = L.padded_rows();
  static constexpr int kGroups = L.row_groups();
  static constexpr int kFeedSums = L.feed_sums_at() - L.sums_at();
  static constexpr int kFirstWeight = L.weights_at();
  static constexpr bool kRowsAreGates = L.rows_are_gates();
  static constexpr int kReadAtOnce = L.forward ? kVector : S.rows;  // that lie side by side in a matrix

 public:
  // These are the block's first threads. Those past the last layer's have no outputs.
  template <class Arguments>
  RECURRA_INLINE Products(const Arguments& arguments, int thread = thread_index())
      : thread_(thread),
        layer_(S.layers == 1 ? 0 : least(thread / kLayerThreads, S.layers - 1)),
        split_(thread % kLayerThreads / kGroups),
        group_(thread % kGroups) {
    constexpr Layout layout = L;
    operand_ = in_shared<V>(layer_ * layout.operand_pitch() + split_ * kVector);
    feed_ = in_shared<V>(layout.feed_at() + layer_ * layout.feed_pitch() + split_ * kVector);
    sums_ = in_shared<V>(layout.sums_at() + layer_ * layout.sum_pitch() + group_ * layout.group_pitch() +
                         split_ * kPaddedRows);

    const int level = Schedule<L>::level_of(layer_);
    const int plane = plane_index() + level;
    // The feed's go first, since those in shared memory need registers on their way. A layer that nothing feeds
    // multiplies by whatever is at hand, and its sums are never read.
    if constexpr (S.input > 0) {
      if (level == 0) load<kRecurrent, kFeed, S.input>(arguments.input_weights[plane]);
    }
    if constexpr (Schedule<L>::kLevels > 1) {
      const int source = L.forward ? greatest(plane, 1) : least(plane + 1, Schedule<L>::kLevels - 1);
      if (S.input == 0 || level > 0) load<kRecurrent, kFeed, S.hidden>(arguments.input_weights[source]);
    }
    load<0, kRecurrent, S.hidden>(arguments.recurrent_weights[plane]);
  }

  RECURRA_INLINE void first_phase() const { multiply<0, kRecurrent>(operand_, sums_); }

  RECURRA_INLINE void second_phase() const {
    if constexpr (kFeed > 0) multiply<kRecurrent, kFeed>(feed_, sums_ + kFeedSums);
  }

 private:
  template <int kFirst, int kCount>
  RECURRA_INLINE void multiply(const V* operand, V* sums) const {
    Run<V, kPaddedRows> totals = {};
    RECURRA_UNROLL
    for (int v = 0; v < kCount; ++v) {
      const Vector inputs = *reinterpret_cast<const Vector*>(operand + v * S.splits * kVector);
      Vector weights[S.rows];
      RECURRA_UNROLL
      for (int row = 0; row < S.rows; ++row)
        weights[row] = kFirst + v < S.kept ? kept_[least(kFirst + v, kLastKept)][row] : *spilled(kFirst + v, row);
      RECURRA_UNROLL
      for (int i = 0; i < kVector * S.rows; ++i)
        totals.of[i % S.rows] += weights[i % S.rows].of[i / S.rows] * inputs.of[i / S.rows];
    }
    if (kThreads == S.layers * kLayerThreads || thread_ < S.layers * kLayerThreads)
      *reinterpret_cast<Run<V, kPaddedRows>*>(sums) = totals;
  }

  [[nodiscard]] RECURRA_INLINE Vector* spilled(int vector, int row) const {
    return reinterpret_cast<Vector*>(in_shared<V>(kFirstWeight)) + ((vector - S.kept) * S.rows + row) * kThreads +
           thread_;
  }

  // From a matrix of `gates` x `hidden` rows of this width.
  template <int kFirst, int kCount, int kWidth>
  RECURRA_INLINE void load(const void* matrix) {
    constexpr int run = kWidth % kReadAtOnce == 0 ? kReadAtOnce : 1;
    if (run == 1 || reinterpret_cast<unsigned long long>(matrix) % alignof(Run<T, run>) == 0) {
      load<kFirst, kCount, kWidth, run>(static_cast<const T*>(matrix));
    } else {
      load<kFirst, kCount, kWidth, 1>(static_cast<const T*>(matrix));
    }
  }

  // Past the end of the depth the weights are zero. Outputs past the last repeat it. Neither takes a branch, so that
  // all reads are in flight together.
  template <int kFirst, int kCount, int kWidth, int kRun>
  RECURRA_INLINE void load(const T* matrix) {
    constexpr int depth = L.forward ? kWidth : L.gates * kGatePitch;
    constexpr bool has_gaps = !L.forward && kGatePitch != S.hidden;
    RECURRA_UNROLL
    for (int v = kCount - 1; v >= 0; --v) {
      const int first = (v * S.splits + split_) * kVector;  // in the depth
      const bool whole = (v + 1) * S.splits * kVector <= depth && !has_gaps;
      Vector weights[S.rows];
      RECURRA_UNROLL
      for (int i = 0; i < kVector * S.rows; i += kRun) {
        const int row = L.forward ? i / kVector : i % S.rows;
        const int k = L.forward ? i % kVector : i / S.rows;
        const int output = least(kRowsAreGates ? group_ : group_ * S.rows + row, S.hidden - (L.forward ? 1 : kRun));
        const bool exists = whole || (first + k < depth && (!has_gaps || first % kGatePitch + k < S.hidden));
        const int input = !exists ? 0 : (has_gaps ? first / kGatePitch * S.hidden + first % kGatePitch : first) + k;
        const int at =
            L.forward ? ((kRowsAreGates ? row * S.hidden : 0) + output) * kWidth + input : input * kWidth + output;
        const auto run = *reinterpret_cast<const Run<T, kRun>*>(matrix + at);
        RECURRA_UNROLL
        for (int j = 0; j < kRun; ++j)
          weights[L.forward ? row : row + j].of[L.forward ? k + j : k] = exists ? widen(run.of[j]) : 0;
      }
      RECURRA_UNROLL
      for (int row = 0; row < S.rows; ++row) {
        if (kFirst + v < S.kept) {
          kept_[least(kFirst + v, kLastKept)][row] = weights[row];
        } else {
          *spilled(kFirst + v, row) = weights[row];
        }
      }
    }
  }

  static constexpr int kLastKept = greatest(S.kept, 1) - 1;

  int thread_;
  int layer_;
  int split_;
  int group_;
  const V* operand_;
  const V* feed_;
  V* sums_;
  Vector kept_[kLastKept + 1][S.rows];
};

}  // namespace recurra::gpu::warp
