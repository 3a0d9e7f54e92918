// One warp's tiles of a weight matrix, loaded once and kept on chip for all steps, and their product with the inputs.
#pragma once

#include "backends/gpu/recurrence/mma/pack.cuh"

namespace recurra::gpu::mma {

template <class Number, ProductTiling P>
class WeightTiles {
  static constexpr int kTiles = P.warp_tiles();
  static constexpr int kHalves = P.tiling.halves();
  static constexpr int kKept = P.kept_tiles();
  static constexpr int kShared = P.shared_tiles();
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

  static constexpr int kAtOnce = P.products_at_once();
  static constexpr int kColumnsAtOnce = least(kColumnTiles, kAtOnce);
  static constexpr int kRowsAtOnce = kWarpHeight % 2 == 0 ? kAtOnce / kColumnsAtOnce : 1;
  static constexpr int kChains = least(kWarpDepth, kAtOnce / (kColumnsAtOnce * kRowsAtOnce));
  // The tiles along the depth that the tensor core adds up. They share a scale. It truncates its sums, which shows in
  // all of float32's precision.
  static constexpr int kRun =
      !P.tiling.scaled ? kWarpDepth : (kHalves == 1 && kWarpDepth % P.input_gates() == 0 ? P.input_gates() : 1);

 public:
  // A lane's share of 32 outputs by 8 sequences: element [m][2r + e] is output 4g + 2m + r of sequence 2q + e.
  using Sums = float[2][4];

  RECURRA_INLINE WeightTiles(const PackedMatrix& matrix, int rank, int warp)
      : rank_(rank),
        warp_(warp),
        packed_(static_cast<const Words4*>(matrix.tiles) +
                ((matrix_row() * kMatrixDepth + matrix_column()) * kHalves * 4 * kLanes + lane_index())) {
    if constexpr (kShared > 0) {
      constexpr int offset = P.tiles_offset();
      shared_ = pinned_in_shared(shared_memory() + offset + warp * kShared * kTileBytes + lane_index() * 16);
    }
    RECURRA_UNROLL
    for (int i = 0; i < kTiles; ++i) {
      const int row = i % kWarpHeight;
      const int column = i / kWarpHeight;
      const Home home = home_of(row, column);
      if (home.kept) kept_[home.index] = fetch(row, column);
      if (!home.shared || !busy()) continue;
      RECURRA_UNROLL
      for (int f = 0; f < 4; ++f) {
        copy_16_bytes(in_shared(shared_, home.index, f), in_global(row, column, f), exists(row, column));
      }
    }
    if constexpr (kShared > 0) {
      commit_copies();
      await_copies<0>();
    }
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
    Pace pace;
    RECURRA_UNROLL
    for (int column = 0; column < kColumnTiles; column += kColumnsAtOnce) {
      if (!P.tiling.scaled && kKept < kTiles && column > 0) pace.forget(column);
      RECURRA_UNROLL
      for (int row = 0; row < kWarpHeight; row += kRowsAtOnce)
        multiply_patch(inputs, scales, pace, row, column, deliver);
    }
  }

 private:
  struct alignas(8) Pair {
    float of[2];
  };

  // Given independent runs of tiles, the assembler starts as many as it believes it has registers for, and spills. So
  // the addresses of each are made to depend on the sums of one a little before it.
  class Pace {
   public:
    [[nodiscard]] RECURRA_INLINE unsigned zero() const { return next_; }

    // Tiles that were read for earlier sequences are then read again, and not held in registers meanwhile.
    RECURRA_INLINE void forget(unsigned unique) { next_ = zero_after(unique); }

    RECURRA_INLINE void pass(const Sums& totals, int tiles) {
      RECURRA_UNROLL
      for (int j = 0; j < 8; ++j) {
        if (j % 2 < P.tiling.sequences && (tiles_ + tiles >= 2 || kWarpDepth == 1 || kAtOnce > 1))
          seen_ |= bits_of(totals[j / 4][j % 4]);
      }
      tiles_ += tiles;
      if (tiles_ < 2) return;
      next_ = later_;
      later_ = zero_after(seen_);
      seen_ = tiles_ = 0;
    }

   private:
    unsigned next_ = 0;
    unsigned later_ = 0;
    unsigned seen_ = 0;
    int tiles_ = 0;
  };

  // Multiplies kRowsAtOnce rows of the warp's tiles by kColumnsAtOnce tiles of sequences.
  template <class Deliver>
  RECURRA_INLINE void multiply_patch(const unsigned char* inputs, const unsigned char* scales, Pace& pace,
                                     int first_row, int first_column, Deliver deliver) const {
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
      Sums sums[kAtOnce] = {};
      RECURRA_UNROLL
      for (int k = run; k < run + kRun; ++k) {
        for_each_pair([&](int i, int row, int column) {
          const unsigned char* first = inputs + pace.zero() + column * kColumns * kInputBytes;
          const Tile high = at(row, k * kHalves, pace);
          // The small terms go first, where truncation costs them nothing.
          if constexpr (kHalves > 1) {
            accumulate(sums[i], at(row, k * kHalves + 1, pace), read<Words4>(first, k));
            accumulate(sums[i], high, read<Words4>(first + P.tiling.sequences * kInputBytes, k));
          }
          accumulate(sums[i + k % kChains], high, read<Words4>(first, k));
        });
      }
      for_each_pair([&](int i, int /*row*/, int column) {
        Pair down = {{1, 1}};
        if constexpr (P.tiling.scaled) down = read<Pair>(scales + column * kColumns * sizeof(float), run);
        RECURRA_UNROLL
        for (int j = 0; j < 8; ++j) {
          const float addend =
              sums[i][j / 4][j % 4] * down.of[j % 2] + (kChains > 1 ? sums[kChains - 1][j / 4][j % 4] : -0.0F);
          totals[i][j / 4][j % 4] = run == 0 ? addend : totals[i][j / 4][j % 4] + addend;
        }
      });
      // Without the producers' registers there is room for fewer tiles in flight, so each counts once for each use.
      if constexpr (P.tiling.scaled)
        for_each_pair([&](int i, int /*row*/, int /*column*/) {
          pace.pass(totals[i], i == 0 || P.tiling.registers == 0 ? kRun * kHalves : 0);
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

  // For the warp's column k. Past the matrix's edge the tiles are zero, and so must the inputs be: any other might be
  // infinite.
  template <class Value>
  RECURRA_INLINE Value read(const unsigned char* first, int k) const {
    const bool within = (kDepthWarps - 1) * kWarpDepth + k < kDepth || first_column() + k < kDepth;
    return within ? *reinterpret_cast<const Value*>(first + k * kInputPitch) : Value{};
  }

  struct Home {
    bool kept, shared;  // or else streamed
    int index;
  };

  // From here on, a column counts halves. The three kinds of tile alternate evenly in the order of their use, so that
  // reads overlap with products. The indices must be constants once loops are unrolled.
  RECURRA_INLINE static constexpr Home home_of(int row, int column) {
    const int use = (row / kRowsAtOnce * kWarpDepth * kHalves + column) * kRowsAtOnce + row % kRowsAtOnce;
    const int read = use * (kTiles - kKept) / kTiles;
    if ((use + 1) * (kTiles - kKept) / kTiles == read) return {true, false, use - read};
    constexpr int reads = greatest(1, kTiles - kKept);
    const int streamed = read * (reads - kShared) / reads;
    return {false, (read + 1) * (reads - kShared) / reads == streamed, read - streamed};
  }

  [[nodiscard]] RECURRA_INLINE Tile at(int row, int column, const Pace& pace) const {
    const Home home = home_of(row, column);
    if (home.kept) return kept_[home.index];
    if (!home.shared) return fetch(row, column, pace.zero());
    const auto fragment = [&](int f) { return *in_shared(shared_ + pace.zero(), home.index, f); };
    return {{fragment(0), fragment(1), fragment(2), fragment(3)}};
  }

  // Where the warp's first tile lies in the whole matrix.
  [[nodiscard]] RECURRA_INLINE int matrix_row() const { return first_row() + (kGathers ? rank_ * kHeight : 0); }
  [[nodiscard]] RECURRA_INLINE int matrix_column() const { return first_column() + (kGathers ? 0 : rank_ * kDepth); }

  [[nodiscard]] RECURRA_INLINE bool exists(int row, int half_column) const {
    const int column = half_column / kHalves;
    return busy() && ((kHeightWarps - 1) * kWarpHeight + row < kHeight || first_row() + row < kHeight) &&
           ((kDepthWarps - 1) * kWarpDepth + column < kDepth || first_column() + column < kDepth) &&
           (!kRagged || (matrix_row() + row < kMatrixHeight && matrix_column() + column < kMatrixDepth));
  }

  [[nodiscard]] RECURRA_INLINE Tile fetch(int row, int column, unsigned zero = 0) const {
    Tile tile = {};
    RECURRA_UNROLL
    for (int f = 0; f < 4; ++f) {
      if (exists(row, column)) tile.fragments[f] = in_global(row, column, f)[zero];
    }
    return tile;
  }

  [[nodiscard]] RECURRA_INLINE const Words4* in_global(int row, int column, int fragment) const {
    return packed_ + ((row * kMatrixDepth * kHalves + column) * 4 + fragment) * kLanes;
  }

  // A lane reads only what it wrote.
  RECURRA_INLINE static Words4* in_shared(unsigned char* first, int index, int fragment) {
    return reinterpret_cast<Words4*>(first) + (index * 4 + fragment) * kLanes;
  }

  int rank_;
  int warp_;
  const Words4* packed_;
  unsigned char* shared_ = nullptr;
  Tile kept_[greatest(kKept, 1)];
};

}  // namespace recurra::gpu::mma
