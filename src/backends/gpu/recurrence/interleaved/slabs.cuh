// One warp's weights, loaded once and kept on chip for all steps, and their products with h and with x.
#pragma once

#include "backends/gpu/recurrence/interleaved/tiling.hpp"
#include "backends/gpu/recurrence/lanes.cuh"
#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu::interleaved {

template <class T, Tiling S>
class Slabs {
  using Number = Either<S.scaled(), Half, T>;
  static constexpr int kGates = S.gates;
  static constexpr int kChains = ceil_div(kGates, 2) * 2;
  static constexpr int kH = S.h_slabs();
  static constexpr int kX = S.x_slabs();
  static constexpr int kKeptH = S.kept_h_slabs();

 public:
  // Of lane 4g + q: unit g's gates, for sequences 2q and 2q + 1.
  struct Sums {
    Values<float, kGates> of[2];
  };

  RECURRA_INLINE Slabs(const unsigned char* packed, int warp) {
    constexpr int first = S.slabs_at(), shared_bytes = (S.slabs() - S.kept) * S.slab_bytes();
    shared_ =
        reinterpret_cast<Words4*>(pinned_in_shared(shared_memory() + first + warp * shared_bytes + lane_index() * 16));
    const Words4* from = reinterpret_cast<const Words4*>(packed) + (warp * S.slabs() * kGates * kLanes + lane_index());
    RECURRA_UNROLL
    for (int i = 0; i < (kH + kX) * kGates; ++i) {
      const Home home = home_of(i / kGates);
      if (home.kept) {
        kept_[home.index][i % kGates] = from[i * kLanes];
      } else {
        copy_16_bytes(shared_ + (home.index * kGates + i % kGates) * kLanes, from + i * kLanes, true);
      }
    }
    if constexpr (S.scaled()) {
      const auto* scales = reinterpret_cast<const float*>(packed + S.row_scales_at());
      RECURRA_UNROLL
      for (int i = 0; i < (S.fused() ? 2 : 1) * kGates; ++i)
        scales_[i / kGates][i % kGates] = scales[(2 * warp * kGates + i) * kWarpUnits + lane_index() / 4];
    }
    commit_copies();
    await_copies<0>();
  }

  // `operand_of` gives a slab's eight inputs from 8q, of sequence g. The sums still have both sides' scales.
  template <bool kOfX, class OperandOf>
  RECURRA_INLINE Sums multiply_by(OperandOf operand_of) const {
    float chains[kChains][4] = {};
    RECURRA_UNROLL
    for (int slab = 0; slab < (kOfX ? kX : kH); ++slab) {
      const Words4 operand = operand_of(slab);
      const Home home = home_of(kOfX ? kH + slab : slab);
      Words4 fragments[kGates];
      RECURRA_UNROLL
      for (int f = 0; f < kGates; ++f)
        fragments[f] = home.kept ? kept_[home.index][f] : shared_[(home.index * kGates + f) * kLanes];
      RECURRA_UNROLL
      for (int i = 0; i < kChains; ++i) {
        multiply(Number{}, chains[i], fragments[least(i, kGates - 1)], i % 2 == 0 ? operand.x : operand.z,
                 i % 2 == 0 ? operand.y : operand.w);
      }
    }
    Sums sums;
    RECURRA_UNROLL
    for (int i = 0; i < 2 * kGates; ++i) {
      const int gate = i / 2, side = i % 2;
      const bool is_odd = gate == kGates - 1 && kGates % 2 == 1;
      sums.of[side][gate] =
          chains[gate / 2 * 2][gate % 2 * 2 + side] + chains[gate / 2 * 2 + 1][(is_odd ? 2 : gate % 2 * 2) + side];
    }
    return sums;
  }

  // `down` undoes the operand's scale.
  template <bool kOfX>
  [[nodiscard]] RECURRA_INLINE Values<float, kGates> unscaled(Values<float, kGates> sums, float down) const {
    RECURRA_UNROLL
    for (int gate = 0; gate < (S.scaled() ? kGates : 0); ++gate) sums[gate] = sums[gate] * down * scales_[kOfX][gate];
    return sums;
  }

 private:
  struct Home {
    bool kept;
    int index;
  };

  // The slabs of h have the first claim to registers, since a step waits for their product. Within a product the two
  // homes alternate evenly, so that reads overlap with the tensor cores' work.
  RECURRA_INLINE static constexpr Home home_of(int slab) {
    const bool of_x = slab >= kH;
    const int count = of_x ? greatest(kX, 1) : kH, shared = count - (of_x ? S.kept - kKeptH : kKeptH);
    const int within = of_x ? slab - kH : slab;
    const int read = within * shared / count, earlier = read + (of_x ? kH - kKeptH : 0);
    return (within + 1) * shared / count == read ? Home{true, slab - earlier} : Home{false, earlier};
  }

  Words4* shared_;  // a lane reads only what it wrote
  Words4 kept_[S.kept][kGates];
  float scales_[2][kGates] = {};
};

}  // namespace recurra::gpu::interleaved
