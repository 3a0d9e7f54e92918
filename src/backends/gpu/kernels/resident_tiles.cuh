// One warp's tiles of a weight matrix, loaded once and kept on chip for all steps, and their product with the inputs.
#pragma once

#include "backends/gpu/kernels/pack.cuh"

namespace recurra::gpu {

template <class Number, ProductTiling P>
class ResidentTiles {
  static constexpr int kKept = P.kept_tiles();
  static constexpr int kOnChip = kKept + P.shared_tiles();
  static constexpr int kWarpHeight = P.warp_height();
  static constexpr int kWarpDepth = P.warp_depth();
  static constexpr int kHeightWarps = P.height_warps();
  static constexpr int kBusyWarps = P.busy_warps();

  static constexpr int kDepth = P.depth();
  static constexpr int kHeight = P.height();
  static constexpr bool kGathers = P.gathers();
  static constexpr int kStaying = P.tiling.hidden_groups() * P.gates;
  static constexpr int kMatrixHeight = kGathers ? kStaying : kHeight;
  static constexpr int kMatrixDepth = kGathers ? kDepth : kStaying;
  static constexpr bool kRagged = P.tiling.blocks() * P.tiling.groups > P.tiling.hidden_groups();
  static constexpr int kDepthWarps = P.depth_warps();
  static constexpr int kColumnTiles = P.column_tiles();
  static constexpr int kInputPitch = P.input_pitch();

  // Two independent chains of products keep a tensor core busy; more would only cost registers.
  static constexpr int kColumnsAtOnce = least(kColumnTiles, 2);
  static constexpr int kRowsAtOnce = least(kWarpHeight, 2 / kColumnsAtOnce);
  // The tiles along the depth that share a scale.
  static constexpr int kRun = !P.scaled ? kWarpDepth : (kWarpDepth % P.input_gates() == 0 ? P.input_gates() : 1);

 public:
  // A lane's share of 32 outputs by 8 sequences: element [m][2r + e] is output 4g + 2m + r of sequence 2q + e.
  using Sums = float[2][4];

  RECURRA_INLINE ResidentTiles(const PackedMatrix& matrix, int rank, int warp)
      : rank_(rank),
        warp_(warp),
        packed_(static_cast<const Words4*>(matrix.tiles) +
                ((matrix_row() * kMatrixDepth + matrix_column()) * 4 * kLanes + lane_index())) {
    if constexpr (kOnChip > kKept) {
      constexpr int offset = P.tiles_offset();
      shared_ = reinterpret_cast<Words4*>(
          pinned_in_shared(shared_memory() + offset + warp * (kOnChip - kKept) * kTileBytes + lane_index() * 16));
      if (busy()) {
        RECURRA_NO_UNROLL
        for (int i = kKept; i < kOnChip; ++i) {
          RECURRA_UNROLL
          for (int f = 0; f < 4; ++f)
            copy_16_bytes(in_shared(i, f), exists(i) ? in_global(i, f) : matrix.tiles, exists(i));
        }
      }
      commit_copies();
    }
    RECURRA_UNROLL
    for (int i = 0; i < kKept; ++i) kept_[i] = fetch(i);
    if constexpr (kOnChip > kKept) await_copies<0>();
  }

  // Where the warp's tiles lie in the block's part of the matrix. Those that fall outside it are zero.
  [[nodiscard]] RECURRA_INLINE bool busy() const { return kBusyWarps == P.tiling.warps || warp_ < kBusyWarps; }
  [[nodiscard]] RECURRA_INLINE int depth_index() const {
    return kHeightWarps == P.tiling.warps ? 0 : warp_ / kHeightWarps;
  }
  [[nodiscard]] RECURRA_INLINE int first_row() const { return warp_ % kHeightWarps * kWarpHeight; }
  [[nodiscard]] RECURRA_INLINE int first_column() const { return depth_index() * kWarpDepth; }

  // Calls deliver(row of the warp's tiles, tile of sequences, sums). `inputs` and `scales` are this lane's, for the
  // warp's first column and the first tile of sequences.
  template <class Deliver>
  RECURRA_INLINE void multiply_by(const unsigned char* inputs, const unsigned char* scales, Deliver deliver) const {
    if (!busy()) return;
    RECURRA_UNROLL
    for (int column = 0; column < kColumnTiles; column += kColumnsAtOnce) {
      RECURRA_UNROLL
      for (int row = 0; row < kWarpHeight; row += kRowsAtOnce) multiply_patch(inputs, scales, row, column, deliver);
    }
  }

 private:
  struct alignas(8) Pair {
    float of[2];
  };

  // Multiplies kRowsAtOnce rows of the warp's tiles by kColumnsAtOnce tiles of sequences.
  template <class Deliver>
  RECURRA_INLINE void multiply_patch(const unsigned char* inputs, const unsigned char* scales, int first_row,
                                     int first_column, Deliver deliver) const {
    const auto for_each_pair = [&](auto function) {
      RECURRA_UNROLL
      for (int i = 0; i < kRowsAtOnce * kColumnsAtOnce; ++i) {
        const int row = first_row + i / kColumnsAtOnce;
        const int column = first_column + i % kColumnsAtOnce;
        if (row < kWarpHeight && column < kColumnTiles) function(i, row, column);
      }
    };

    Sums totals[kRowsAtOnce * kColumnsAtOnce] = {};
    RECURRA_UNROLL
    for (int run = 0; run < kWarpDepth; run += kRun) {
      Sums sums[kRowsAtOnce * kColumnsAtOnce] = {};
      RECURRA_UNROLL
      for (int k = run; k < run + kRun; ++k) {
        for_each_pair([&](int i, int row, int column) {
          accumulate(sums[i], at(row, k), read<Words4>(inputs + column * kColumns * kInputBytes, k));
        });
      }
      for_each_pair([&](int i, int /*row*/, int column) {
        Pair down = {{1, 1}};
        if constexpr (P.scaled) down = read<Pair>(scales + column * kColumns * sizeof(float), run);
        RECURRA_UNROLL
        for (int j = 0; j < 8; ++j) {
          const float addend = sums[i][j / 4][j % 4] * down.of[j % 2];
          totals[i][j / 4][j % 4] = run == 0 ? addend : totals[i][j / 4][j % 4] + addend;
        }
      });
    }
    for_each_pair([&](int i, int row, int column) { deliver(row, column, totals[i]); });
  }

  RECURRA_INLINE static void accumulate(Sums& sums, const Tile& tile, const Words4& inputs) {
    multiply(Number{}, sums[0], tile.fragments[0], inputs.x, inputs.y);
    multiply(Number{}, sums[1], tile.fragments[2], inputs.x, inputs.y);
    multiply(Number{}, sums[0], tile.fragments[1], inputs.z, inputs.w);
    multiply(Number{}, sums[1], tile.fragments[3], inputs.z, inputs.w);
  }

  // For the warp's column k. Past the matrix's edge the tiles are zero, and the last inputs will do.
  template <class Value>
  RECURRA_INLINE Value read(const unsigned char* first, int k) const {
    const int within = (kDepthWarps - 1) * kWarpDepth + k < kDepth ? k : least(k, kDepth - 1 - first_column());
    return *reinterpret_cast<const Value*>(first + within * kInputPitch);
  }

  // The indices must be constants once loops are unrolled.
  [[nodiscard]] RECURRA_INLINE Tile at(int row, int column) const {
    const int i = column * kWarpHeight + row;
    if (i < kKept) return kept_[i];
    if (i >= kOnChip) return fetch(i);
    return {{*in_shared(i, 0), *in_shared(i, 1), *in_shared(i, 2), *in_shared(i, 3)}};
  }

  // Where the warp's first tile lies in the whole matrix.
  [[nodiscard]] RECURRA_INLINE int matrix_row() const { return first_row() + (kGathers ? rank_ * kHeight : 0); }
  [[nodiscard]] RECURRA_INLINE int matrix_column() const { return first_column() + (kGathers ? 0 : rank_ * kDepth); }

  [[nodiscard]] RECURRA_INLINE bool exists(int i) const {
    const int row = i % kWarpHeight;
    const int column = i / kWarpHeight;
    return busy() && ((kHeightWarps - 1) * kWarpHeight + row < kHeight || first_row() + row < kHeight) &&
           ((kDepthWarps - 1) * kWarpDepth + column < kDepth || first_column() + column < kDepth) &&
           (!kRagged || (matrix_row() + row < kMatrixHeight && matrix_column() + column < kMatrixDepth));
  }

  [[nodiscard]] RECURRA_INLINE Tile fetch(int i) const {
    Tile tile = {};
    RECURRA_UNROLL
    for (int f = 0; f < 4; ++f) {
      if (exists(i)) tile.fragments[f] = *in_global(i, f);
    }
    return tile;
  }

  [[nodiscard]] RECURRA_INLINE const Words4* in_global(int i, int fragment) const {
    return packed_ + ((i % kWarpHeight * kMatrixDepth + i / kWarpHeight) * 4 + fragment) * kLanes;
  }

  // A lane reads only what it wrote.
  [[nodiscard]] RECURRA_INLINE Words4* in_shared(int i, int fragment) const {
    return shared_ + ((i - kKept) * 4 + fragment) * kLanes;
  }

  int rank_;
  int warp_;
  const Words4* packed_;
  Words4* shared_ = nullptr;
  Tile kept_[greatest(kKept, 1)];
};

}  // namespace recurra::gpu
