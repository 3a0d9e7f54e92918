#pragma once

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu::simd {

// All that touches the caller's tensors, which are in format F and have no padding.
template <class S, class F>
class Edges {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Element = typename F::Element;
  static constexpr int lanes = S::lanes;

 public:
  static constexpr Format<Real> format() {
    return {sizeof(Element), &load, &add, &store, &transpose, &pack, &multiply_in_place, &multiply_back_in_place};
  }

 private:
  [[gnu::always_inline]] static Rows<const Element> rows_of(const Block& block) {
    return {static_cast<const Element*>(block.data), block.stride};
  }

  static void load(const void* from, Index count, Real* to) {
    for (Index i = 0; i < count; i += lanes) {
      S::store(F::load(static_cast<const Element*>(from) + i, count - i), to + i);
    }
  }

  static void add(const void* from, Index count, Real* to) {
    for (Index i = 0; i < count; i += lanes) {
      S::store(S::load(to + i) + F::load(static_cast<const Element*>(from) + i, count - i), to + i);
    }
  }

  static void store(const Real* from, Index count, void* to) {
    for (Index i = 0; i < count; i += lanes) {
      F::store(S::load(from + i), static_cast<Element*>(to) + i, count - i);
    }
  }

  static void transpose(const Block& from, Rows<Real> to) {
    for (Index row = 0; row < from.rows; row += lanes) {
      for (Index i = 0; i < from.width; i += lanes) {
        const Rows<const Element> source = rows_of(from).from(row, i);
        if (row + lanes <= from.rows && i + lanes <= from.width) {
          transpose_square(source, lanes, lanes, to.from(i, row));
        } else {
          transpose_square(source, from.rows - row, from.width - i, to.from(i, row));
        }
      }
    }
  }

  [[gnu::always_inline]] static void transpose_square(Rows<const Element> from, Index rows, Index width,
                                                      Rows<Real> to) {
    typename S::Square square;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      square[i] = i < rows ? F::load(from[i], width) : Vector{};
    }
    S::transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (i < width) {
        S::store(square[i], to[i]);
      }
    }
  }

  static void pack(const Block& from, Rows<Real> columns) {
    constexpr Index band = 8;  // few enough rows to stay cached while the columns pass, even at a power-of-two stride
    const Rows<const Element> source = rows_of(from);
    for (Index first = 0; first < from.rows; first += band) {
      const Index last = lesser(first + band, from.rows);
      for (Index i = 0; i < from.width; i += lanes) {
        for (Index k = first; k < last; ++k) {
          S::store(F::load(source[k] + i, from.width - i), columns[i / lanes] + k * lanes);
        }
      }
    }
  }

  static void multiply_in_place(const Product<Real>& product, const Block& weights) {
    constexpr int height = lanes >= 8 ? lanes / 4 : 1;
    Index row = 0;
    for (; height > 1 && row + height / 2 < product.rows; row += height) {
      multiply_rows<height, 4>(product, row, weights);
    }
    if constexpr (height > 2) {
      if (row + 2 == product.rows) {
        return multiply_rows<2, 8>(product, row, weights);
      }
    }
    for (; row < product.rows; ++row) {
      multiply_rows<1, lesser(8, lanes)>(product, row, weights);
    }
  }

  // Height rows of the left side, or as many as there are, pass Units rows of the weights at a time: the processor
  // follows only so many streams.
  template <int Height, int Units>
  static void multiply_rows(const Product<Real>& product, Index first_row, const Block& weights) {
    constexpr Index max_run = Index{128} * lanes;  // bounds the rounding error
    constexpr int each = lanes / Height;           // units in a square of sums
    const Index rows = lesser(Height, product.rows - first_row);
    Values<const Real*, Height> left;
    for (int row = 0; row < Height; ++row) {
      left[row] = product.left[first_row + lesser(row, rows - 1)];
    }
    Values<Vector, Height> totals{};  // each has `each` units of every row
    for (int part = 0; part < Height; ++part) {
      for (Index k = 0; k < weights.width; k += max_run) {
        typename S::Square sums;
#pragma GCC unroll 4
        for (int unit = 0; unit < each; unit += Units) {
          dots<Height, Units>(left, weights, part * each + unit, k, lesser(k + max_run, weights.width), &sums[unit]);
        }
        totals[part] += S::sum_each(sums);
      }
    }
    S::transpose(totals);
    for (int row = 0; row < rows; ++row) {
      const Vector addend = product.addend.data == nullptr ? Vector{} : S::load(product.addend[first_row + row]);
      S::store(totals[row] + addend, product.out[first_row + row]);
    }
  }

  // Leaves the products lane by lane, with lanes / Height sums from one row to the next.
  template <int Height, int Units>
  [[gnu::always_inline]] static void dots(const Values<const Real*, Height>& left, const Block& weights,
                                          Index first_unit, Index k, Index end, Vector* sums) {
    Values<const Element*, Units> units;
#pragma GCC unroll 16
    for (int i = 0; i < Height * Units; ++i) {
      units[i % Units] = rows_of(weights)[lesser(first_unit + i % Units, weights.rows - 1)];
      sums[i / Units * (lanes / Height) + i % Units] = Vector{};
    }
    const auto add_terms = [&](Index count) __attribute__((always_inline)) {
      Values<Vector, Height> values;
#pragma GCC unroll 4
      for (int row = 0; row < Height; ++row) {
        values[row] = S::load(left[row] + k, count);
      }
#pragma GCC unroll 8
      for (int unit = 0; unit < Units; ++unit) {
        const Vector terms = F::load(units[unit] + k, count);
#pragma GCC unroll 4
        for (int row = 0; row < Height; ++row) {
          sums[row * (lanes / Height) + unit] += values[row] * terms;
        }
      }
    };
    for (; k + lanes <= end; k += lanes) {
      add_terms(lanes);
    }
    if (k < end) {
      add_terms(end - k);
    }
  }

  static void multiply_back_in_place(const Product<Real>& product, const Block& weights) {
    constexpr int band = 8;
    for (Index row = 0; row < product.rows; ++row) {
      for (Index i = 0; i < weights.width; i += lanes) {
        S::store(product.addend.data == nullptr ? Vector{} : S::load(product.addend[row] + i), product.out[row] + i);
      }
    }
    Index k = 0;
    for (; k + band <= weights.rows; k += band) {
      add_band<band>(product, weights, k);
    }
    for (; k < weights.rows; ++k) {
      add_band<1>(product, weights, k);
    }
  }

  // The band stays in the first-level cache from one row of the left side to the next.
  template <int Band>
  [[gnu::always_inline]] static void add_band(const Product<Real>& product, const Block& weights, Index first) {
    const Rows<const Element> band = rows_of(weights).from(first, 0);
    const Index width = weights.width;
    for (Index row = 0; row < product.rows; ++row) {
      Real* const out = product.out[row];
      Values<Vector, Band> left;
#pragma GCC unroll 8
      for (int k = 0; k < Band; ++k) {
        left[k] = S::splat(product.left[row][first + k]);
      }
      const auto add_terms = [&](Index i, Index count) __attribute__((always_inline)) {
        Vector sum = left[0] * F::load(band[0] + i, count);
#pragma GCC unroll 8
        for (int k = 1; k < Band; ++k) {
          sum += left[k] * F::load(band[k] + i, count);
        }
        S::store(S::load(out + i) + sum, out + i);
      };
      Index i = 0;
      for (; i + lanes <= width; i += lanes) {
        add_terms(i, lanes);
      }
      if (i < width) {
        add_terms(i, width - i);
      }
    }
  }
};

}  // namespace recurra::cpu::simd
