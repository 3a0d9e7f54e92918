// Cuts a layer's two matrices into the slabs that warps load, and clears the counts of a launch.
#pragma once

#include "backends/gpu/recurrence/interleaved/arguments.hpp"
#include "backends/gpu/recurrence/interleaved/tiling.hpp"
#include "backends/gpu/recurrence/lanes.cuh"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::interleaved {

// Two blocks serve each block of a team, one for each matrix. A warp takes a row at a time.
//
// Lane 4g + q of a slab has the inputs from 8q to 8q + 7 of unit g. Gates go in pairs, as the upper and lower rows of
// two fragments: one for the first four of those inputs, and one for the rest. A last, odd gate has the first four in
// the upper rows of a single fragment, and the rest in the lower.
template <class T, Tiling S>
struct Pack {
  using Arguments = SlabArguments;
  static constexpr int threads = kPackThreads;
  static constexpr int kWarps = threads / kLanes;
  static constexpr int kRows = S.gates * S.units();

  // A team's block's rows of one matrix.
  struct Matrix {
    const T* weights;
    int rank;
    int width;
    int remainders_at;

    [[nodiscard]] RECURRA_INLINE float at(int row, int depth) const {
      const int unit = rank * S.units() + row % S.units();
      const int input = depth >= remainders_at ? depth - remainders_at : depth;
      const bool exists = unit < S.hidden && input < width;
      return exists ? widen(*element<const T>(weights, width, row / S.units() * S.hidden + unit, input)) : 0;
    }
  };

  // A feature's scale moves from its weights to its values, which are then as large as what they add to a gate. So a
  // row's largest value drowns only those that do not count beside it.
  RECURRA_INLINE static void scale_features(const Matrix& matrix, unsigned* shared, float* scales) {
    constexpr int depth = S.x_slabs() * kSlabDepth;
    constexpr int at_once = least(S.x_slabs(), 4);
    RECURRA_NO_UNROLL
    for (int first = lane_index(); first < depth; first += at_once * kLanes) {
      unsigned largest[at_once] = {};
      RECURRA_UNROLL
      for (int i = 0; i < ceil_div(kRows, kWarps) * at_once; ++i) {
        const int row = least(i / at_once * kWarps + thread_index() / kLanes, kRows - 1);
        largest[i % at_once] =
            larger(largest[i % at_once], Scale::magnitude(matrix.at(row, first + i % at_once * kLanes)));
      }
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * kLanes < depth) shared[thread_index() / kLanes * depth + first + i * kLanes] = largest[i];
      }
    }
    sync_block();
    for (int feature = thread_index(); feature < depth; feature += threads) {
      unsigned largest = 1U << 23;
      for (int warp = 0; warp < kWarps; ++warp) largest = larger(largest, shared[warp * depth + feature]);
      const unsigned exponent = largest < 253U << 23 ? largest & 0x7f800000U : 253U << 23;
      scales[feature] = float_of(exponent);
      shared[feature] = (254U << 23) - exponent;
    }
    sync_block();
  }

  template <bool kOfX>
  RECURRA_INLINE static void pack(const Matrix& matrix, unsigned char* packed) {
    constexpr int slabs = kOfX ? S.x_slabs() : S.h_slabs();
    constexpr int passes = ceil_div(slabs, 2);
    auto* inverses = reinterpret_cast<unsigned*>(shared_memory());
    if constexpr (kOfX && S.scaled())
      scale_features(matrix, inverses, reinterpret_cast<float*>(packed + S.feature_scales_at()));

    constexpr int at_once = least(ceil_div(kRows, kWarps), greatest(1, 16 / passes));
    RECURRA_NO_UNROLL
    for (int first = warp_index(); first < kRows; first += at_once * kWarps) {
      float values[at_once][2 * passes];
      RECURRA_UNROLL
      for (int i = 0; i < at_once * 2 * passes; ++i) {
        const int row = least(first + i / (2 * passes) * kWarps, kRows - 1);
        const int depth = least(i / 2 % passes * 64 + lane_index() * 2 + i % 2, slabs * kSlabDepth - 1);
        values[i / (2 * passes)][i % (2 * passes)] =
            matrix.at(row, depth) * (kOfX && S.scaled() ? float_of(inverses[depth]) : 1);
      }
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        if (first + i * kWarps < kRows) pack_row<kOfX>(values[i], first + i * kWarps, packed);
      }
    }
  }

  template <bool kOfX, int kCount>
  RECURRA_INLINE static void pack_row(const float (&values)[kCount], int row, unsigned char* packed) {
    const int gate = row / S.units(), warp = row % S.units() / kWarpUnits, unit = row % kWarpUnits;
    float up = 1;
    if constexpr (S.scaled()) {
      unsigned largest = 0;
      RECURRA_UNROLL
      for (int i = 0; i < kCount; ++i) largest = larger(largest, Scale::magnitude(values[i]));
      const Scale scale(warp_max(largest));
      up = scale.up();
      auto* scales = reinterpret_cast<float*>(packed + S.row_scales_at());
      if (lane_index() == 0)
        scales[((2 * warp + kOfX) * S.gates + gate) * kWarpUnits + unit] = scale.down_for_weights();
    }
    const int pair = lane_index() % 4, half = pair / 2;
    const bool is_odd = gate == S.gates - 1 && S.gates % 2 == 1;
    const int fragment = is_odd ? gate : gate / 2 * 2 + half;
    const int word = pair % 2 * 2 + (is_odd ? half : gate % 2);
    RECURRA_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      const int slab = i + lane_index() / 16;
      if (slab >= (kOfX ? S.x_slabs() : S.h_slabs())) continue;
      unsigned char* to = packed + (warp * S.slabs() + (kOfX ? S.h_slabs() : 0) + slab) * S.slab_bytes() +
                          fragment * kFragmentBytes + (unit * 4 + lane_index() % 16 / 4) * 16;
      reinterpret_cast<unsigned*>(to)[word] =
          round_pair(Either<S.scaled(), Half, T>{}, values[i] * up, values[i + 1] * up);
    }
  }

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const int plane = plane_index(), rank = static_cast<int>(block_index() % S.blocks());
    unsigned char* packed = static_cast<unsigned char*>(arguments.packed[plane]) + rank * S.packed_bytes();
    if (block_index() == 0 && plane == 0) {
      for (int word = thread_index(); word < arguments.count_words; word += threads) arguments.counts[word] = 0;
    }
    if (block_index() < S.blocks()) {
      pack<false>({static_cast<const T*>(arguments.recurrent[plane]), rank, S.hidden, 0}, packed);
    } else if constexpr (S.fused()) {
      const bool is_inner = S.layers > 1 && plane > 0;
      pack<true>({static_cast<const T*>(arguments.input[plane]), rank, is_inner ? S.hidden : S.input,
                  is_inner ? 0 : S.remainders_at()},
                 packed);
    }
  }
};

}  // namespace recurra::gpu::interleaved
