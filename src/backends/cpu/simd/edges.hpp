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
    return {sizeof(Element), &load, &add, &store, &transpose, &pack, &multiply_in_place};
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
    constexpr Index max_run = Index{128} * lanes;  // bounds the rounding error
    for (Index row = 0; row < product.rows; ++row) {
      Vector total = product.addend.data == nullptr ? Vector{} : S::load(product.addend[row]);
      for (Index k = 0; k < weights.width; k += max_run) {
        total += dot(product.left[row], weights, k, lesser(k + max_run, weights.width));
      }
      S::store(total, product.out[row]);
    }
  }

  // A few rows at a time, since the processor follows only so many streams.
  [[gnu::always_inline]] static Vector dot(const Real* left, const Block& weights, Index first, Index end) {
    constexpr int together = lesser(8, lanes);
    typename S::Square sums;
#pragma GCC unroll 8
    for (int base = 0; base < lanes; base += together) {
      Values<const Element*, together> units;
#pragma GCC unroll 8
      for (int i = 0; i < together; ++i) {
        units[i] = rows_of(weights)[lesser(base + i, weights.rows - 1)];
        sums[base + i] = Vector{};
      }
      const auto add_terms = [&](Index k, Index count) __attribute__((always_inline)) {
        const Vector values = S::load(left + k, count);
#pragma GCC unroll 8
        for (int i = 0; i < together; ++i) {
          sums[base + i] += values * F::load(units[i] + k, count);
        }
      };
      Index k = first;
      for (; k + lanes <= end; k += lanes) {
        add_terms(k, lanes);
      }
      if (k < end) {
        add_terms(k, end - k);
      }
    }
    return S::sum_each(sums);
  }
};

}  // namespace recurra::cpu::simd
