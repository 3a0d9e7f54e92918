// A GEMM in all of float32's precision, on the tensor cores of sm_80 and later.
//
// Each value is the sum of a high and a low part in TF32, which needs no scale, and a product is three: the high parts'
// and the two cross terms. The tensor cores truncate their sums, so the first is added up outside them.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

// 128 rows of a, or columns of b, by 16 of the depth, in shared memory. `kDeep`: the depth runs along rows in memory.
// Both layouts are permuted so that a warp's reads meet no bank twice.
template <bool kDeep>
struct GemmOperand {
  static constexpr int pitch = kDeep ? kGemmDepth : kGemmSide + 8;

  // Of 32 rows or columns. Lane 4g + q has those from 4g, at the depths from 4q.
  struct Fragment {
    unsigned high[4][4];
    unsigned low[4][4];
  };

  RECURRA_INLINE static void start_copy(float* tile, const float* matrix, int stride, int first, int count, int first_k,
                                        int depth) {
    RECURRA_UNROLL
    for (int i = 0; i < kGemmSide * kGemmDepth / 4; i += kGemmThreads) {
      const int vector = i + thread_index();
      const int index = kDeep ? vector / 4 : vector % 32 * 4;
      const int k = kDeep ? vector % 4 * 4 : vector / 32;
      const int place =
          kDeep ? (index / 32 * 32 + index % 4 * 8 + index % 32 / 4) * pitch + k : (k % 4 * 4 + k / 4) * pitch + index;
      const float* from = kDeep ? matrix + wide_product(first + index, stride) + (first_k + k)
                                : matrix + wide_product(first_k + k, stride) + (first + index);
      copy_16_bytes(reinterpret_cast<Words4*>(tile + place), from, first + index < count && first_k + k < depth);
    }
  }

  RECURRA_INLINE static Fragment read(const float* tile, int first) {
    const int g = thread_index() % 32 / 4;
    const int q = thread_index() % 4;
    Fragment fragment;
    RECURRA_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int place = kDeep ? (first + i * 8 + g) * pitch + 4 * q : (i * 4 + q) * pitch + first + 4 * g;
      const Words4 four = *reinterpret_cast<const Words4*>(tile + place);
      const unsigned words[4] = {four.x, four.y, four.z, four.w};
      RECURRA_UNROLL
      for (int j = 0; j < 4; ++j) {
        // The high part is cut, since rounding would make the largest numbers infinite. The low part is rounded.
        const unsigned high = words[j] & 0xffffe000U;
        fragment.high[kDeep ? i : j][kDeep ? j : i] = high;
        fragment.low[kDeep ? i : j][kDeep ? j : i] = bits_of(float_of(words[j]) - float_of(high)) + 0x1000;
      }
    }
    return fragment;
  }
};

// A block computes 128 x 128 results, and each of its warps 64 x 32 of them.
template <bool kATransposed, bool kBTransposed>
struct Float32Gemm {
  using Arguments = GemmArguments;
  using A = GemmOperand<!kATransposed>;
  using B = GemmOperand<kBTransposed>;
  static constexpr int threads = kGemmThreads;

  // [32 rows][pair of the lane's rows][column of the lane's four][as the instruction has them]
  using Sums = float[2][2][4][4];

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const unsigned column_tiles = (arguments.n + kGemmSide - 1) / kGemmSide;
    const auto first_row = static_cast<int>(block_index() / column_tiles) * kGemmSide;
    const auto first_column = static_cast<int>(block_index() % column_tiles) * kGemmSide;
    const float* a = arguments.a + plane_index() * arguments.a_step;
    const float* b = arguments.b + plane_index() * arguments.b_step;
    const auto tile = [](int stage) { return reinterpret_cast<float*>(shared_memory()) + stage * 2 * kGemmTileFloats; };
    const auto request = [&](int stage, int k) {
      A::start_copy(tile(stage), a, arguments.a_stride, first_row, arguments.m, k, arguments.k);
      B::start_copy(tile(stage) + kGemmTileFloats, b, arguments.b_stride, first_column, arguments.n, k, arguments.k);
      commit_copies();
    };

    const int warp_row = thread_index() / 32 % 2 * 64;
    const int warp_column = thread_index() / 64 * 32;
    Sums highs = {};
    Sums crosses = {};
    RECURRA_UNROLL
    for (int stage = 0; stage + 1 < kGemmStages; ++stage) request(stage, stage * kGemmDepth);
    RECURRA_NO_UNROLL
    for (int k = 0; k < arguments.k; k += kGemmDepth) {
      const auto stage = static_cast<unsigned>(k) / kGemmDepth;
      await_copies<kGemmStages - 2>();
      sync_block();
      const auto columns = B::read(tile(stage % kGemmStages) + kGemmTileFloats, warp_column);
      accumulate(A::read(tile(stage % kGemmStages), warp_row), columns, highs[0], crosses[0]);
      request((stage + kGemmStages - 1) % kGemmStages, k + (kGemmStages - 1) * kGemmDepth);
      accumulate(A::read(tile(stage % kGemmStages), warp_row + 32), columns, highs[1], crosses[1]);
    }
    await_copies<0>();
    write(arguments, first_row + warp_row, first_column + warp_column, highs, crosses);
  }

 private:
  RECURRA_INLINE static void accumulate(const typename A::Fragment& rows, const typename B::Fragment& columns,
                                        float (&highs)[2][4][4], float (&crosses)[2][4][4]) {
    RECURRA_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      const auto operand = [&](const unsigned(&values)[4][4], int k) {
        return Words4{values[2 * pair][k], values[2 * pair + 1][k], values[2 * pair][k + 1],
                      values[2 * pair + 1][k + 1]};
      };
      float sums[4][4] = {};
      RECURRA_UNROLL
      for (int i = 0; i < 24; ++i) {
        const int column = i % 4;
        const int term = i / 4 % 3;
        const int k = i / 12 * 2;
        const unsigned(&right)[4] = term == 2 ? columns.low[column] : columns.high[column];
        multiply(Tf32{}, term == 1 ? sums[column] : crosses[pair][column], operand(term == 0 ? rows.low : rows.high, k),
                 right[k], right[k + 1]);
      }
      RECURRA_UNROLL
      for (int i = 0; i < 16; ++i) highs[pair][i / 4][i % 4] += sums[i / 4][i % 4];
    }
  }

  // An infinity times a low part of zero is NaN, so an infinite sum goes without its cross terms.
  RECURRA_INLINE static void write(const Arguments& arguments, int first_row, int first_column, const Sums& highs,
                                   const Sums& crosses) {
    RECURRA_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int half = i / 8, pair = i / 4 % 2, sum = i % 4;
      const int row = first_row + 32 * half + thread_index() % 32 / 4 * 4 + 2 * pair + sum / 2;
      const int column = first_column + thread_index() % 4 * 8 + sum % 2 * 4;
      if (row >= arguments.m || column >= arguments.n) continue;
      auto* to = reinterpret_cast<Words4*>(arguments.c + plane_index() * arguments.c_step +
                                           wide_product(row, arguments.c_stride) + column);
      const Words4 before = arguments.accumulate ? *to : Words4{};
      const auto result = [&](int j, unsigned addend) {
        const float high = highs[half][pair][j][sum];
        return bits_of(float_of(addend) +
                       (magnitude_of(high) == float_of(0x7f800000) ? high : high + crosses[half][pair][j][sum]));
      };
      *to = {result(0, before.x), result(1, before.y), result(2, before.z), result(3, before.w)};
    }
  }
};

}  // namespace recurra::gpu
