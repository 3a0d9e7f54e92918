// One product of a portable kernel's step, shared by all threads of a team's blocks:
//
//   publish   each cell writes its inputs
//   run       the block multiplies them by its weights; in a grid, either the inputs or the sums cross the ring
//   take      each cell adds up its own sums, always in the same order
#pragma once

#include "backends/gpu/recurrence/portable/weights.cuh"
#include "backends/gpu/recurrence/word_ring.cuh"

namespace recurra::gpu::portable {

// Where the weight between a block's unit and an element of h lies: steps in elements.
struct WeightSteps {
  int unit, h;
};

template <class T, ProductTiling P>
class TeamProduct {
  using V = Wide<T>;
  using Weights = WeightFragments<T, P>;
  using Operand = typename Weights::Operand;
  static constexpr bool kGathers = P.gathers();
  static constexpr int kInputs = kGathers ? 1 : P.gates;
  static constexpr int kOutputs = kGathers ? P.gates : 1;
  static constexpr int kBlocks = P.tiling.blocks();
  static constexpr int kThreads = P.tiling.threads;
  static constexpr int kUnits = P.tiling.units;
  static constexpr int kWidth = P.tiling.width();
  static constexpr int kSequences = P.tiling.sequences;
  static constexpr int kValues = kSequences * kWidth;
  static constexpr int kCells = P.cells();
  static constexpr int kAddends = P.addends();
  static constexpr int kDepthGroups = P.depth_groups();
  static constexpr int kInputPitch = P.input_pitch();
  static constexpr int kSumStride = P.sum_stride();
  static constexpr int kSumsOffset = P.sums_offset();
  static constexpr int kTotalsOffset = P.totals_offset();

 public:
  // Inputs that no cell writes must be finite, so all start as zeros. A barrier must follow.
  RECURRA_INLINE TeamProduct(const PackedMatrix& matrix, WeightSteps steps)
      : weights_([&](int output, int input) {
          return kGathers ? weight(matrix, steps, output, input) : weight(matrix, steps, input, output);
        }),
        ring_(matrix.ring, block_index() / kBlocks) {
    for (int i = thread_index(); i < kSequences * kInputPitch / 4; i += kThreads)
      reinterpret_cast<unsigned*>(inputs())[i] = 0;
  }

  // `sequence` is in the tile, and `unit` in the block.
  RECURRA_INLINE void publish(unsigned turn, int sequence, int unit, Values<V, kInputs> values) const {
    if (kGathers && first_unit() + unit >= kWidth) return;
    if constexpr (kGathers && kBlocks > 1) {
      ring_.send(turn, sequence * kWidth + first_unit() + unit, values[0]);
    } else {
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) set_input(sequence, g * kUnits + unit, values[g]);
    }
  }

  // Every thread of the team calls it once a turn.
  RECURRA_INLINE void run(unsigned turn) const {
    if constexpr (kGathers && kBlocks > 1) {
      ring_.template receive<kThreads>(turn, thread_index(), kValues,
                                       [](int place, V value) { set_input(place / kWidth, place % kWidth, value); });
    }
    sync_block();
    weights_.multiply_by(inputs(), sums());
    sync_block();
    if constexpr (kAddends > 0) {
      exchange_sums(turn);
      sync_block();
    }
  }

  // Zero where the unit has no output.
  [[nodiscard]] RECURRA_INLINE static Values<V, kOutputs> take(int sequence, int unit) {
    Values<V, kOutputs> result = {};
    if (!kGathers && first_unit() + unit >= kWidth) return result;
    if constexpr (kAddends > 0) {
      result[0] = add_up<kAddends, kCells>(totals() + sequence * kUnits + unit);
    } else {
      RECURRA_UNROLL
      for (int g = 0; g < kOutputs; ++g) result[g] = own_sum(sequence, g * kUnits + unit);
    }
    return result;
  }

 private:
  RECURRA_INLINE static int rank() { return static_cast<int>(block_index() % kBlocks); }
  RECURRA_INLINE static int first_unit() { return rank() * kUnits; }
  RECURRA_INLINE static unsigned char* inputs() { return shared_memory() + P.shared_offset; }
  RECURRA_INLINE static V* sums() { return reinterpret_cast<V*>(shared_memory() + kSumsOffset); }
  RECURRA_INLINE static V* totals() { return reinterpret_cast<V*>(shared_memory() + kTotalsOffset); }

  // `own` counts the block's units, gate by gate.
  RECURRA_INLINE static T weight(const PackedMatrix& matrix, WeightSteps steps, int own, int h) {
    const int unit = first_unit() + own % kUnits;
    const bool exists = own < P.gates * kUnits && unit < P.tiling.hidden && h < kWidth;
    const unsigned at = exists ? (own / kUnits * P.tiling.hidden + unit) * steps.unit + h * steps.h : 0;
    const T value = static_cast<const T*>(matrix.tiles)[at];
    return exists ? value : T{};
  }

  RECURRA_INLINE static void set_input(int sequence, int input, V value) {
    reinterpret_cast<Operand*>(inputs() + sequence * kInputPitch)[input] = rounded<Operand>(value);
  }

  template <int kCount, int kStride>
  RECURRA_INLINE static V add_up(const V* first) {
    V sum = first[0];
    for (int i = 1; i < kCount; ++i) sum += first[i * kStride];
    return sum;
  }
  RECURRA_INLINE static V own_sum(int sequence, int output) {
    return add_up<kDepthGroups, kSequences * kSumStride>(sums() + sequence * kSumStride + output);
  }

  // A thread adds up one cell's sums from every few blocks, in rank order.
  RECURRA_INLINE void exchange_sums(unsigned turn) const {
    RECURRA_NO_UNROLL
    for (int value = thread_index(); value < kValues; value += kThreads)
      ring_.send(turn, rank() * kValues + value, own_sum(value / kWidth, value % kWidth));
    RECURRA_NO_UNROLL
    for (int job = thread_index(); job < kAddends * kCells; job += kThreads) {
      const int h = first_unit() + job % kUnits;
      if (h >= kWidth) continue;
      V total = 0;
      ring_.template receive<kAddends * kValues>(turn, job / kCells * kValues + job % kCells / kUnits * kWidth + h,
                                                 kBlocks * kValues, [&](int /*place*/, V sum) { total += sum; });
      totals()[job] = total;
    }
  }

  Weights weights_;
  WordRing<V, P.ring_words()> ring_;
};

}  // namespace recurra::gpu::portable
