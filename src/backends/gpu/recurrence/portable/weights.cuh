// One group's fragments of a weight matrix, loaded once and kept in registers, and their product with the inputs.
#pragma once

#include "backends/gpu/recurrence/portable/tiling.hpp"
#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu::portable {

template <class T, ProductTiling P>
class WeightFragments {
  using V = Wide<T>;
  static constexpr Fragment F = P.tiling.fragment();
  static constexpr int kHeight = P.group_height();
  static constexpr int kDepth = P.group_depth();
  static constexpr int kHeightGroups = P.height_groups();
  static constexpr int kDepthGroups = P.depth_groups();
  static constexpr int kVectors = F.vectors();
  static constexpr int kRows = F.rows_held();
  static constexpr int kSums = F.sums();
  static constexpr int kSequences = P.tiling.sequences;
  static constexpr int kInputPitch = P.input_pitch();
  static constexpr int kSumStride = P.sum_stride();

 public:
  using Operand = Either<F.on_matrix_units(), T, Wide<T>>;

  // weight(output, input) may be asked past the edges of the block's part of the matrix, and is zero there.
  template <class Weight>
  RECURRA_INLINE explicit WeightFragments(Weight weight) {
    RECURRA_UNROLL
    for (int i = 0; i < kHeight * kDepth * kRows; ++i) {
      constexpr Fragment fragment = F;
      const int row = i / kRows / kDepth;
      const int k = i / kRows % kDepth;
      const int output = first_output() + row * Fragment::rows + fragment.row_of(lane(), i % kRows);
      const int input = first_input() + k * fragment.depth + fragment.first_input_of(lane());
      Operand values[fragment.held];
      RECURRA_UNROLL
      for (int j = 0; j < fragment.held; ++j) values[j] = convert(weight(output, input + j));
      Share& share = fragments_[row][k][i % kRows];
      if constexpr (sizeof(Operand) == 2) {
        copy_bits(share, values);
      } else {
        RECURRA_UNROLL
        for (int j = 0; j < fragment.held; ++j) share.of[j] = values[j];
      }
    }
  }

  // Every thread of the block calls it. Spare columns repeat the last sequence and spare groups the last depth, and the
  // sums of both are dropped.
  RECURRA_INLINE void multiply_by(const unsigned char* inputs, V* sums) const {
    constexpr Fragment fragment = F;
    inputs += (first_input() + fragment.first_input_of(lane())) * fragment.operand_bytes;
    sums += depth_index() * kSequences * kSumStride + first_output();
    RECURRA_NO_UNROLL
    for (int first = 0; first < kSequences; first += fragment.columns) {
      const int sequence = first + fragment.column_of(lane());
      const unsigned char* column = inputs + least(sequence, kSequences - 1) * kInputPitch;
      V totals[kHeight][kSums] = {};
      RECURRA_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        const Share share = *reinterpret_cast<const Share*>(column + k * fragment.depth * fragment.operand_bytes);
        RECURRA_UNROLL
        for (int row = 0; row < kHeight; ++row) accumulate(totals[row], fragments_[row][k], share);
      }
      if (group() >= kHeightGroups * kDepthGroups) continue;
      RECURRA_UNROLL
      for (int i = 0; i < kHeight * kSums; ++i) {
        const int owner = first + fragment.column_of_sum(lane(), i % kSums);
        if (owner < kSequences)
          sums[owner * kSumStride + i / kSums * Fragment::rows + fragment.row_of_sum(lane(), i % kSums)] =
              totals[i / kSums][i % kSums];
      }
    }
  }

 private:
  // A lane's part of a fragment, or of its inputs.
  struct alignas(16) Share {
    Either<sizeof(Operand) == 2, Words4[kVectors], Operand[F.held]> of;
  };

  RECURRA_INLINE static void accumulate(V (&sums)[kSums], const Share (&weights)[kRows], const Share& inputs) {
    if constexpr (F.in_quads()) {
      const V rows[2][2] = {{weights[0].of[0], weights[0].of[1]}, {weights[1].of[0], weights[1].of[1]}};
      multiply(sums, rows, inputs.of);
    } else if constexpr (F.on_matrix_units()) {
      multiply(Operand{}, sums, weights[0].of, inputs.of);
    } else {
      RECURRA_UNROLL
      for (int j = 0; j < F.held; ++j) sums[0] += weights[0].of[j] * inputs.of[j];
    }
  }

  RECURRA_INLINE static Operand convert(T value) {
    if constexpr (sizeof(Operand) == sizeof(T)) {
      return value;
    } else {
      return widen(value);
    }
  }

  RECURRA_INLINE static int lane() { return thread_index() % F.lanes; }
  RECURRA_INLINE static int group() { return thread_index() / F.lanes; }
  RECURRA_INLINE static int depth_index() { return least(group() / kHeightGroups, kDepthGroups - 1); }
  RECURRA_INLINE static int first_output() { return group() % kHeightGroups * kHeight * Fragment::rows; }
  RECURRA_INLINE static int first_input() { return depth_index() * kDepth * F.depth; }

  Share fragments_[kHeight][kDepth][kRows];
};

}  // namespace recurra::gpu::portable
