#pragma once

#include "backends/cpu/simd/dots.hpp"

namespace recurra::cpu::simd {

// The product over packed columns. An element is summed in the same order whatever tile it falls in.
template <class S, class Dot = RealDot<S>>
class PackedProduct {
  using Real = typename S::Real;
  using Vector = typename S::Vector;

 public:
  static constexpr Multiplier<Real> multiplier(double speed) {
    return {Dot::precision, Dot::group, speed, Dot::prepare, &multiply, &multiply};
  }

  static void multiply(const Product<Real>& product, Rows<const Real> columns, Index count, Index terms) {
    const Index depth = (terms + Dot::group - 1) / Dot::group;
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
        // Each tile down the rows fetches one column of the weights that come next.
        const bool deeper = k + run < depth;
        const Index next = deeper ? column : column + width;
        for (Index row = 0, rows = 0, fetched = next; row < product.rows; row += rows, ++fetched) {
          const Real* ahead =
              columns[lesser(lesser(fetched, next + width - 1), count - 1)] + (deeper ? k + run : 0) * Dot::stride;
          rows = row < tall_rows ? height : height - 1;
          table[rows - 1].tile[width - 1](product.left.from(row, k), columns.from(column, k * Dot::stride), run,
                                          addend.from(row, 0), out.from(row, 0), ahead);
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
  static constexpr Index max_run = Dot::max_run;
  alignas(kAlignment) static constexpr Values<Real, max_width * S::lanes> zeros{};

  template <int Height, int Width>
  static void tile(Rows<const Real> left, Rows<const Real> columns, Index depth, Rows<const Real> addend,
                   Rows<Real> out, const Real* ahead) {
    Values<typename Dot::Sum, Height * Width> sums;
#pragma GCC unroll 32
    for (int i = 0; i < Height * Width; ++i) {
      sums[i] = typename Dot::Sum{};
    }
    for (Index k = 0; k < depth; ++k) {
      if constexpr (Height >= 4) {
        __builtin_prefetch(ahead + k * Dot::stride, 0, 2);
      }
      // The shorter side stays in registers while the longer one passes by.
#pragma GCC unroll 32
      for (int i = 0; i < Height * Width; ++i) {
        const int row = Width <= Height ? i / Width : i % Height;
        const int column = Width <= Height ? i % Width : i / Height;
        auto& sum = sums[row * Width + column];
        sum = Dot::add(sum, Dot::spread(left[row], k), Dot::load(columns[column], k));
      }
    }
    if (addend.data == nullptr) {
      addend = {zeros.at, 0};
    }
#pragma GCC unroll 32
    for (int i = 0; i < Height * Width; ++i) {
      const Index offset = i % Width * S::lanes;
      S::store(Dot::finish(sums[i], left[i / Width], columns[i % Width], S::load(addend[i / Width] + offset)),
               out[i / Width] + offset);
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

// Integers are the Instructions of an IntegerDot, or void for none.
template <class Isa, class Integers = void>
constexpr Multipliers narrow_multipliers() {
  using S = Simd<Isa, float>;
  Multipliers all = {.float16 = PackedProduct<S, Float16Dot<S>>::multiplier(1),
                     .bfloat16 = PackedProduct<S, Bfloat16Dot<S>>::multiplier(1)};
  if constexpr (!std::is_void_v<Integers>) {
    all.int8 = PackedProduct<S, IntegerDot<S, Integers>>::multiplier(1.5);
  }
  return all;
}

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
