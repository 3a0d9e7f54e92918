// One warp's tiles of a weight matrix, loaded once and kept on chip for all steps.
#pragma once

#include "backends/gpu/kernels/pack.cuh"

namespace recurra::gpu {

template <ProductTiling P>
class ResidentTiles {
  static constexpr int kKept = P.kept_tiles();
  static constexpr int kWarpHeight = P.warp_height();
  static constexpr int kWarpDepth = P.warp_depth();
  static constexpr int kHeightWarps = P.height_warps();
  static constexpr int kBusyWarps = P.busy_warps();

 public:
  RECURRA_INLINE ResidentTiles(const PackedMatrix& matrix, int rank, int warp) : warp_(warp) {
    constexpr bool gathers = P.gathers();
    constexpr int height = P.height();
    constexpr int depth = P.depth();
    constexpr int staying = P.tiling.hidden_groups() * P.gates;
    constexpr int matrix_height = gathers ? staying : height;
    constexpr int matrix_depth = gathers ? depth : staying;

    RECURRA_UNROLL
    for (int i = 0; i < kWarpHeight * kWarpDepth; ++i) {
      const int row = first_row() + i % kWarpHeight;
      const int column = first_column() + i / kWarpHeight;
      const int matrix_row = gathers ? rank * height + row : row;
      const int matrix_column = gathers ? column : rank * depth + column;
      const bool exists =
          busy() && row < height && column < depth && matrix_row < matrix_height && matrix_column < matrix_depth;
      const Words4* source = static_cast<const Words4*>(matrix.tiles) +
                             (matrix_row * matrix_depth + matrix_column) * 4 * kLanes + lane_index();
      RECURRA_UNROLL
      for (int f = 0; f < 4; ++f) {
        Words4 fragment = {};
        if (exists) fragment = source[f * kLanes];
        if (i < kKept) {
          kept_[i].fragments[f] = fragment;
        } else if (busy()) {
          *in_shared(i, f) = fragment;
        }
      }
    }
  }

  // Where the warp's tiles lie in the block's part of the matrix. Those that fall outside it are zero.
  [[nodiscard]] RECURRA_INLINE bool busy() const { return kBusyWarps == P.tiling.warps || warp_ < kBusyWarps; }
  [[nodiscard]] RECURRA_INLINE int depth_index() const {
    return kHeightWarps == P.tiling.warps ? 0 : warp_ / kHeightWarps;
  }
  [[nodiscard]] RECURRA_INLINE int first_row() const { return warp_ % kHeightWarps * kWarpHeight; }
  [[nodiscard]] RECURRA_INLINE int first_column() const { return depth_index() * kWarpDepth; }

  // The indices must be constants once loops are unrolled.
  [[nodiscard]] RECURRA_INLINE Tile at(int row, int column) const {
    const int i = column * kWarpHeight + row;
    if (i < kKept) return kept_[i];
    return {{*in_shared(i, 0), *in_shared(i, 1), *in_shared(i, 2), *in_shared(i, 3)}};
  }

 private:
  // A lane reads only what it wrote.
  [[nodiscard]] RECURRA_INLINE Words4* in_shared(int i, int fragment) const {
    constexpr int offset = P.tiles_offset();
    constexpr int count = P.shared_tiles();
    return reinterpret_cast<Words4*>(shared_memory() + offset) + ((warp_ * count + i - kKept) * 4 + fragment) * kLanes +
           lane_index();
  }

  int warp_;
  Tile kept_[greatest(kKept, 1)];
};

}  // namespace recurra::gpu
