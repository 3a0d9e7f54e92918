// Cuts a weight matrix into the tiles that resident kernels load: [height][depth][half][fragment][lane] of 16 bytes.
#pragma once

#include "backends/gpu/recurrence/mma/tiling.hpp"
#include "backends/gpu/recurrence/mma/warps.cuh"

namespace recurra::gpu::mma {

// Lane 4g + q holds outputs 4g to 4g + 3 and inputs 8q to 8q + 7 of a tile. A product may order both axes as it
// likes, and this order lets a lane read its inputs, and write its sums, 16 bytes at a time.
struct Tile {
  Words4 fragments[4];  // outputs 0 and 1 with inputs 0 to 3, then with inputs 4 to 7; the same for outputs 2 and 3
};

// A block packs one row of tiles. When scaled, each output has its own scale.
template <class T, bool kScaled, int kHalves>
struct Pack {
  using Arguments = PackArguments;
  static constexpr int threads = kPackThreads;
  static constexpr int warps = threads / kLanes;

  struct Patch {
    float values[4][8];
  };

  RECURRA_INLINE static Patch read(const Arguments& arguments, int column) {
    const auto& [outputs, inputs, weights, packed] = arguments;
    const int row = static_cast<int>(block_index());
    const int first_output = row / outputs.gates * kLanes + lane_index() / 4 * 4;
    const int first_input = column / inputs.gates * kLanes + lane_index() % 4 * 8;
    const T* corner = static_cast<const T*>(weights[plane_index()]) +
                      (row % outputs.gates * outputs.units + first_output) * outputs.stride +
                      (column % inputs.gates * inputs.units + first_input) * inputs.stride;
    T stored[4][8] = {};
    RECURRA_UNROLL
    for (int i = 0; i < 32; ++i) {
      if (first_output + i / 8 < outputs.units && first_input + i % 8 < inputs.units) {
        stored[i / 8][i % 8] = corner[i / 8 * outputs.stride + i % 8 * inputs.stride];
      }
    }
    Patch patch;
    RECURRA_UNROLL
    for (int i = 0; i < 32; ++i) patch.values[i / 8][i % 8] = widen(stored[i / 8][i % 8]);
    return patch;
  }

  // Returns the factors of this lane's four outputs, and writes their inverses.
  RECURRA_INLINE static Values<float, 4> find_scales(const Arguments& arguments, int depth) {
    unsigned largest[4] = {};
    for (int column = thread_index() / kLanes; column < depth; column += warps) {
      const Patch patch = read(arguments, column);
      RECURRA_UNROLL
      for (int i = 0; i < 32; ++i)
        largest[i / 8] = larger(largest[i / 8], Scale::magnitude(patch.values[i / 8][i % 8]));
    }
    auto* of_threads = reinterpret_cast<Words4*>(shared_memory());
    of_threads[thread_index()] = {largest[0], largest[1], largest[2], largest[3]};
    sync_block();
    for (int warp = 0; warp < warps; ++warp) {
      const Words4 other = of_threads[warp * kLanes + lane_index()];
      largest[0] = larger(largest[0], other.x);
      largest[1] = larger(largest[1], other.y);
      largest[2] = larger(largest[2], other.z);
      largest[3] = larger(largest[3], other.w);
    }
    Values<float, 4> factors;
    RECURRA_UNROLL
    for (int i = 0; i < 4; ++i) {
      largest[i] = larger(largest[i], shuffle(largest[i], lane_index() ^ 1));
      const Scale scale(larger(largest[i], shuffle(largest[i], lane_index() ^ 2)));
      factors[i] = scale.up();
      if (thread_index() < kLanes && lane_index() % 4 == i) {
        arguments.packed[plane_index()].scales[block_index() * kLanes + lane_index()] = scale.down_for_weights();
      }
    }
    return factors;
  }

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const int depth = ceil_div(arguments.inputs.units, kLanes) * arguments.inputs.gates;
    Values<float, 4> factors = {1, 1, 1, 1};
    if constexpr (kScaled) factors = find_scales(arguments, depth);

    for (int column = thread_index() / kLanes; column < depth; column += warps) {
      const Patch patch = read(arguments, column);
      Words4* tile = static_cast<Words4*>(arguments.packed[plane_index()].tiles) +
                     (block_index() * depth + column) * kHalves * 4 * kLanes + lane_index();
      RECURRA_UNROLL
      for (int f = 0; f < kHalves * 4; ++f) {
        const auto value = [&](int output, int input) {
          const float scaled = patch.values[output][input] * factors[output];
          return kHalves > 1 ? Halves::split(scaled).of[f / 4] : scaled;
        };
        const auto pair = [&](int output, int input) {
          return round_pair(Operand<T, kScaled>{}, value(output, input), value(output, input + 1));
        };
        const int output = f % 4 / 2 * 2;
        const int input = f % 2 * 4;
        tile[f * kLanes] = {pair(output, input), pair(output + 1, input), pair(output, input + 2),
                            pair(output + 1, input + 2)};
      }
    }
  }
};

}  // namespace recurra::gpu::mma
