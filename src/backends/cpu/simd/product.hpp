#pragma once

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu::simd {

// The product over packed columns. An element is summed in the same order whatever tile it falls in.
template <class S>
class PackedProduct {
  using Real = typename S::Real;
  using Vector = typename S::Vector;

 public:
  static void multiply(const Product<Real>& product, Rows<const Real> columns, Index count, Index depth) {
    // Tiles of nearly equal height: a last tile of one row would run at a fraction of the speed.
    Index tiles = 1;
    Index height = product.rows;
    if (height > max_height) {
      tiles = (product.rows + max_height - 1) / max_height;
      height = (product.rows + tiles - 1) / tiles;
    }
    const Index tall_rows = (product.rows - tiles * (height - 1)) * height;
    const Index full_width = table[height - 1].width;

    for (Index column = 0, width = 0; column < count; column += width) {
      const Index rest = count - column;
      width = rest > full_width && rest < 2 * full_width ? (rest + 1) / 2 : lesser(rest, full_width);
      const Rows<Real> out = product.out.from(0, column * S::lanes);
      Rows<const Real> addend = product.addend.from(0, column * S::lanes);
      Index k = 0;
      do {
        const Index run = lesser(depth - k, max_run);
        for (Index row = 0, rows = 0; row < product.rows; row += rows) {
          rows = row < tall_rows ? height : height - 1;
          table[rows - 1].tile[width - 1](product.left.from(row, k), columns.from(column, k * S::lanes), run,
                                          addend.from(row, 0), out.from(row, 0));
        }
        addend = out;
        k += run;
      } while (k < depth);
    }
  }

  static void multiply_row(const Product<Real>& product, Rows<const Real> columns, Index count, Index depth) {
    if (count > 2 || depth > 4 * max_run) {
      multiply(product, columns, count, depth);
    } else if (count == 2) {
      narrow_row<2>(product, columns, depth);
    } else {
      narrow_row<1>(product, columns, depth);
    }
  }

 private:
  static constexpr int max_height = S::accumulators >= 12 ? 6 : 4;
  static constexpr int max_width = 8;
  // Terms summed in one chain. It bounds the rounding error.
  static constexpr Index max_run = 256;

  template <int Height, int Width>
  static void tile(Rows<const Real> left, Rows<const Real> columns, Index depth, Rows<const Real> addend,
                   Rows<Real> out) {
    Values<Vector, Height * Width> sums;
#pragma GCC unroll 32
    for (int i = 0; i < Height * Width; ++i) {
      sums[i] = Vector{};
    }
    for (Index k = 0; k < depth; ++k) {
      // The shorter side stays in registers while the longer one passes by.
#pragma GCC unroll 32
      for (int i = 0; i < Height * Width; ++i) {
        const int row = Width <= Height ? i / Width : i % Height;
        const int column = Width <= Height ? i % Width : i / Height;
        sums[row * Width + column] += S::splat(left[row][k]) * S::load(columns[column] + k * S::lanes);
      }
    }
    if (addend.data != nullptr) {
#pragma GCC unroll 32
      for (int i = 0; i < Height * Width; ++i) {
        sums[i] += S::load(addend[i / Width] + i % Width * S::lanes);
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Height * Width; ++i) {
      S::store(sums[i], out[i / Width] + i % Width * S::lanes);
    }
  }

  // Four chains a column, since one would wait for each multiply-add in turn.
  template <int Width>
  static void narrow_row(const Product<Real>& product, Rows<const Real> columns, Index depth) {
    Values<Values<Vector, Width>, 4> sums{};
    const auto add_term = [&](int chain, Index k) __attribute__((always_inline)) {
#pragma GCC unroll 2
      for (int column = 0; column < Width; ++column) {
        sums[chain][column] += S::splat(product.left[0][k]) * S::load(columns[column] + k * S::lanes);
      }
    };
    Index k = 0;
    for (; k + 4 <= depth; k += 4) {
#pragma GCC unroll 4
      for (int chain = 0; chain < 4; ++chain) {
        add_term(chain, k + chain);
      }
    }
    for (; k < depth; ++k) {
      add_term(0, k);
    }
#pragma GCC unroll 2
    for (int i = 0; i < Width; ++i) {
      const Vector addend = product.addend.data == nullptr ? Vector{} : S::load(product.addend[0] + i * S::lanes);
      S::store(((sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i])) + addend, product.out[0] + i * S::lanes);
    }
  }

  struct TilesOfHeight {
    Index width;
    Values<decltype(&tile<1, 1>), max_width> tile;
  };

  template <int Height>
  static constexpr TilesOfHeight tiles_of_height() {
    constexpr int width = lesser(max_width, S::accumulators / Height);
    return []<int... Column>(std::integer_sequence<int, Column...>) {
      return TilesOfHeight{width, {&tile<Height, Column + 1>...}};
    }
    (std::make_integer_sequence<int, width>{});
  }

  static constexpr auto table = []<int... Row>(std::integer_sequence<int, Row...>) {
    return Values<TilesOfHeight, max_height>{tiles_of_height<Row + 1>()...};
  }
  (std::make_integer_sequence<int, max_height>{});
};

template <class S>
void add_rows(Rows<const typename S::Real> from, Index rows, Index width, double* __restrict totals) {
  Index row = 0;
  // Four at a time, since widening costs more than adding.
  for (; row + 4 <= rows; row += 4) {
    for (Index i = 0; i < width; ++i) {
      totals[i] += (from[row][i] + from[row + 1][i]) + (from[row + 2][i] + from[row + 3][i]);
    }
  }
  for (; row < rows; ++row) {
    for (Index i = 0; i < width; ++i) {
      totals[i] += from[row][i];
    }
  }
}

}  // namespace recurra::cpu::simd
