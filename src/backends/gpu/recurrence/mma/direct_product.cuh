// The recurrent product of a layer of at most 32 units, in place of TeamProduct. A warp runs a whole sequence, and
// each lane keeps the weights of its own sums, unpacked. That is sooner than the tensor cores, whose operands and
// results must cross between warps.
#pragma once

#include "backends/gpu/recurrence/mma/thread_coords.cuh"

namespace recurra::gpu::mma {

template <class T, ProductTiling P>
class DirectProduct {
  static constexpr int kHidden = P.tiling.hidden;
  static constexpr int kInputs = P.input_gates();
  static constexpr int kOutputs = P.output_gates();
  static constexpr bool kGathers = P.gathers();
  static constexpr int kSetFloats = P.set_bytes() / sizeof(float);
  static constexpr int kChains = ceil_div(4, P.gates);  // of additions, for each gate
  static_assert(kHidden <= kLanes && P.tiling.warps == P.tiling.sequences && P.tiling.projection == 0);

 public:
  RECURRA_INLINE DirectProduct(const PackedMatrix& matrix, int /*rank*/, int warp) {
    constexpr int offset = P.sets_offset();
    inputs_ =
        reinterpret_cast<float*>(pinned_in_shared(shared_memory() + offset + warp * kInputs * kLanes * sizeof(float)));
    const int lane = least(lane_index(), kHidden - 1);
    RECURRA_UNROLL
    for (int i = 0; i < P.gates * kHidden; ++i) {
      const int first_row = i / kHidden * kHidden;
      const int k = i % kHidden;
      weights_[i] =
          widen(*element<const T>(matrix.tiles, kHidden, first_row + (kGathers ? lane : k), kGathers ? k : lane));
    }
  }

  RECURRA_INLINE void publish(unsigned turn, int /*round*/, Values<float, kInputs> values) const {
    RECURRA_UNROLL
    for (int g = 0; g < kInputs; ++g) inputs_[turn % 2 * kSetFloats + g * kLanes + lane_index()] = values[g];
  }

  RECURRA_INLINE static void begin() {}
  RECURRA_INLINE static void meet() { sync_warp(); }
  RECURRA_INLINE static void send_inputs(unsigned /*turn*/) {}
  RECURRA_INLINE static void await_inputs(unsigned /*turn*/) {}
  RECURRA_INLINE static void multiply_inputs(unsigned /*turn*/) {}
  RECURRA_INLINE static void await_sums(unsigned /*turn*/, bool with_producers) {
    if (!with_producers) return;
    sync_first_warps<P.tiling.warps>();
    ThreadCoords<P.tiling>::meet_block();
  }

  // Lanes past the last unit repeat its sums.
  [[nodiscard]] RECURRA_INLINE Values<float, kOutputs> take(unsigned turn, int /*round*/) const {
    const auto* inputs = reinterpret_cast<const Four*>(inputs_ + turn % 2 * kSetFloats);
    Values<float, kOutputs> result;
    RECURRA_UNROLL
    for (int g = 0; g < P.gates; ++g) {
      float sums[kChains] = {};
      RECURRA_UNROLL
      for (int k = 0; k < kHidden; ++k) {
        const Four four = inputs[(kGathers ? 0 : g * kLanes / 4) + k / 4];
        sums[k % kChains] += weights_[g * kHidden + k] * four.of[k % 4];
      }
      RECURRA_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sums[0] += sums[chain];
      result[g % kOutputs] = g < kOutputs ? sums[0] : result[0] + sums[0];
    }
    return result;
  }

 private:
  struct alignas(16) Four {
    float of[4];
  };

  float* inputs_;  // the warp's, in the first of two sets
  float weights_[P.gates * kHidden];
};

}  // namespace recurra::gpu::mma
