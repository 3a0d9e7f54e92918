// Cuts a layer's two matrices into the slabs that warps load, and clears the counts of a launch.
#pragma once

#include "backends/gpu/recurrence/interleaved/arguments.hpp"
#include "backends/gpu/recurrence/interleaved/tiling.hpp"
#include "backends/gpu/recurrence/lanes.cuh"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::interleaved {

// Two blocks serve each warp of a team, one for each matrix. A warp here takes whole rows.
//
// Lane 4g + q of a slab has the inputs from 8q to 8q + 7 of unit g. Gates go in pairs, as the upper and lower rows of
// two fragments: one for the first four of those inputs, and one for the rest. A last, odd gate has the first four in
// the upper rows of a single fragment, and the rest in the lower.
template <class T, Tiling S>
struct Pack {
  using Arguments = SlabArguments;
  static constexpr int threads = kPackThreads;
  static constexpr int kWarps = threads / kLanes;
  static constexpr int kRows = S.gates * kWarpUnits;
  static_assert(kWarps % kWarpUnits == 0);

  RECURRA_INLINE static int team_warp() { return static_cast<int>(block_index() % S.team_warps()); }

  // An infinite weight sets no feature's scale, and meets no remainder, which might be zero or have the other sign.
  RECURRA_INLINE static float finite_part(float weight) { return Scale::magnitude(weight) < 0x7f800000U ? weight : 0; }

  // A feature's scale moves from its weights to its values, which are then as large as the most that they add to any
  // gate of the team's block. So features may be of any sizes, if their weights make up for it.
  template <int kWidth>
  RECURRA_INLINE static void scale_features(const T* weights, unsigned* shared, float* scales) {
    constexpr int count = ceil_div(kWidth, kLanes), rounds = ceil_div(S.gates * S.units(), kWarps);
    constexpr int at_once = least(rounds, ceil_div(32, count));
    unsigned largest[count] = {};
    RECURRA_NO_UNROLL
    for (int first = 0; first < rounds; first += at_once) {
      RECURRA_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const int row = least((first + i) * kWarps + thread_index() / kLanes, S.gates * S.units() - 1);
        const int unit = least(team_warp() / S.warps * S.units() + row % S.units(), S.hidden - 1);
        const T* from = weights + (row / S.units() * S.hidden + unit) * kWidth;
        RECURRA_UNROLL
        for (int j = 0; j < count; ++j) {
          const int feature = j * kLanes + lane_index();
          const T weight = from[(j + 1) * kLanes <= kWidth ? feature : least(feature, kWidth - 1)];
          largest[j] = larger(largest[j], Scale::magnitude(finite_part(weight)));
        }
      }
    }
    RECURRA_UNROLL
    for (int j = 0; j < count; ++j) shared[(thread_index() / kLanes * count + j) * kLanes + lane_index()] = largest[j];
    sync_block();
    for (int feature = thread_index(); feature < kWidth; feature += threads) {
      unsigned most = 1U << 23;
      RECURRA_UNROLL
      for (int warp = 0; warp < kWarps; ++warp) most = larger(most, shared[warp * count * kLanes + feature]);
      const unsigned exponent = most < 253U << 23 ? most & 0x7f800000U : 253U << 23;
      if (team_warp() % S.warps == 0) scales[feature] = float_of(exponent);
      shared[feature] = (254U << 23) - exponent;
    }
    sync_block();
  }

  template <bool kOfX, int kWidth, int kRemaindersAt = 0>
  RECURRA_INLINE static void pack(const void* matrix, unsigned char* packed) {
    constexpr int count = 2 * ceil_div(kOfX ? S.x_slabs() : S.h_slabs(), 2), rounds = ceil_div(kRows, kWarps);
    const T* weights = static_cast<const T*>(matrix);
    auto* inverses = reinterpret_cast<unsigned*>(shared_memory());
    if constexpr (kOfX && S.scaled())
      scale_features<kWidth>(weights, inverses, reinterpret_cast<float*>(packed + S.feature_scales_at()));

    const int unit = team_warp() * kWarpUnits + warp_index() % kWarpUnits;
    const auto gate_of = [](int round) { return (round * kWarps + warp_index()) / kWarpUnits; };
    float values[rounds][count] = {};
    RECURRA_UNROLL
    for (int i = 0; i < rounds * count; ++i) {
      const int gate = gate_of(i / count), depth = i % count / 2 * 64 + lane_index() * 2 + i % 2;
      const int input = depth >= kRemaindersAt ? depth - kRemaindersAt : depth;
      if (gate >= S.gates || unit >= S.hidden || input >= kWidth) continue;
      float weight = widen(weights[(gate * S.hidden + unit) * kWidth + input]);
      if (input < depth) weight = finite_part(weight);
      values[i / count][i % count] = kOfX && S.scaled() ? weight * float_of(inverses[input]) : weight;
    }
    RECURRA_UNROLL
    for (int round = 0; round < rounds; ++round) {
      if (gate_of(round) < S.gates) pack_row<kOfX>(values[round], gate_of(round), packed);
    }
  }

  template <bool kOfX, int kCount>
  RECURRA_INLINE static void pack_row(const float (&values)[kCount], int gate, unsigned char* packed) {
    const int warp = team_warp() % S.warps, unit = warp_index() % kWarpUnits;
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
    const int plane = plane_index(), rank = team_warp() / S.warps;
    unsigned char* packed = static_cast<unsigned char*>(arguments.packed[plane]) + rank * S.packed_bytes();
    if (block_index() == 0 && plane == 0) {
      for (int word = thread_index(); word < arguments.count_words; word += threads) arguments.counts[word] = 0;
    }
    if (block_index() < S.team_warps()) {
      pack<false, S.hidden>(arguments.recurrent[plane], packed);
    } else if constexpr (S.fused()) {
      if constexpr (S.layers > 1) {
        if (plane > 0) return pack<true, S.hidden>(arguments.input[plane], packed);
      }
      pack<true, S.input, S.remainders_at()>(arguments.input[plane], packed);
    }
  }
};

}  // namespace recurra::gpu::interleaved
