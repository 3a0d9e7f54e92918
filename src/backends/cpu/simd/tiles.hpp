#pragma once

#include "backends/cpu/simd/pairs.hpp"

namespace recurra::cpu::simd {

// The operand of LDTILECFG.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  Values<std::uint8_t, 15> reserved{};
  Values<std::uint16_t, 16> row_bytes{};
  Values<std::uint8_t, 16> rows{};
};

// The product over packed columns, on AMX. Sixteen vectors of a column are a tile, and so are sixteen words of up to
// sixteen rows. Tiles 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 columns.
//
// Amx has a function for each instruction. Integers is an IntegerDot, or void for bfloat16.
template <class S, class Amx, class Integers>
class TileProduct {
  static constexpr bool integers = !std::is_void_v<Integers>;
  static constexpr Index side = 16;

 public:
  static void multiply(const Product<float>& product, Rows<const float> columns, Index count, Index depth) {
    constexpr Index terms = side * (integers ? 4 : 2);
    const TileProduct whole(product, columns, count, (depth + terms - 1) / terms);
    const Index rest = product.rows % (2 * side);
    const Index full = product.rows - rest;
    if (full > 0) {
      whole.sweep<2>(0, full, side, side);
    }
    if (rest > side) {
      whole.sweep<2>(full, product.rows, side, rest - side);
    } else if (rest > 0) {
      whole.sweep<1>(full, product.rows, rest, rest);
    }
    Amx::release();
  }

 private:
  TileProduct(const Product<float>& product, Rows<const float> columns, Index count, Index tiles)
      : product_(product), columns_(columns), count_(count), tiles_(tiles) {}

  template <int Count, class Function>
  [[gnu::always_inline]] static void unrolled(const Function& function) {
    [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      (function(std::integral_constant<int, I>{}), ...);
    }
    (std::make_integer_sequence<int, Count>{});
  }

  struct Place {
    Index row, rows, column, width;
  };

  // Integer sums, which wait here while the tiles go on to the next block.
  struct Unfinished {
    Place at{};
    Values<typename S::Vector, 4 * side> sums;  // by column, then row
  };

  // In blocks that are Tall tiles high, of `upper` rows and then `lower`.
  template <int Tall>
  void sweep(Index first, Index last, Index upper, Index lower) const {
    TileShapes shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.row_bytes[tile] = 64;
      shapes.rows[tile] = tile >= 6 ? side : (tile == 2 || tile == 3 || tile == 5 ? lower : upper);
    }
    Amx::configure(shapes);

    Unfinished unfinished;
    for (Index column = 0, width = 0; column < count_; column += width) {
      const Index rest = count_ - column;
      width = Tall == 1 && rest >= 4 ? 4 : lesser(rest, 2);
      for (Index row = first; row < last; row += Tall * side) {
        const Place place = {row, Tall == 1 ? upper : upper + lower, column, width};
        if (width == 1) {
          block<Tall, 1>(place, unfinished);
        } else if (width == 2) {
          block<Tall, 2>(place, unfinished);
        } else {
          block<1, 4>(place, unfinished);
        }
      }
    }
    finish(unfinished);
  }

  template <int Tall, int Wide>
  [[gnu::always_inline]] void block(const Place& at, Unfinished& unfinished) const {
    const Rows<const float> left = product_.left.from(at.row, integers ? side : 0);
    const Rows<const float> right = columns_.from(at.column, integers ? ColumnHeader::vectors * side : 0);
    const Rows<const float> addend = product_.addend.from(at.row, at.column * side);
    const Rows<float> out = product_.out.from(at.row, at.column * side);
    const auto for_each_sum = [](const auto& function) __attribute__((always_inline)) {
      unrolled<Tall * Wide>([&](auto i) __attribute__((always_inline)) {
        function(std::integral_constant<int, 2 * (i / Wide) + i % Wide>{}, i / Wide * side, i % Wide * side);
      });
    };

    for_each_sum([&](auto sum, Index row, Index offset) __attribute__((always_inline)) {
      if (integers || addend.data == nullptr) {
        Amx::template zero<sum>();
      } else {
        Amx::template load<sum>(addend.from(row, offset));
      }
    });
    for (Index k = 0; k < tiles_ * side; k += side) {
      unrolled<Tall * Wide>([&](auto i) __attribute__((always_inline)) {
        constexpr int row = i / Wide;
        constexpr int column = i % Wide;
        if constexpr (column == 0) {
          Amx::template load<4 + row>(left.from(row * side, k));
        }
        if constexpr (row == 0) {
          Amx::template stream<6 + column % 2>({right[column] + k * side, side});
        }
        if constexpr (integers) {
          Amx::template add_bytes<2 * row + column, 4 + row, 6 + column % 2>();
        } else {
          Amx::template add_pairs<2 * row + column, 4 + row, 6 + column % 2>();
        }
      });
    }
    finish(unfinished);
    unfinished.at = at;
    for_each_sum([&](auto sum, Index row, Index offset) __attribute__((always_inline)) {
      auto* const waiting = reinterpret_cast<float*>(&unfinished.sums[Tall * offset + row]);
      Amx::template store<sum>(integers ? Rows<float>{waiting, side} : out.from(row, offset));
    });
  }

  // The addend is a bias.
  void finish([[maybe_unused]] const Unfinished& unfinished) const {
    if constexpr (integers) {
      const Place at = unfinished.at;
      const Rows<const float> left = product_.left.from(at.row, 0);
      for (Index column = 0; column < at.width; ++column) {
        const auto header = Integers::header_of(columns_[at.column + column]);
        const auto bias = S::load(product_.addend[0] + (at.column + column) * side);
        const auto* const sums = &unfinished.sums[column * (at.rows > side ? 2 * side : side)];
        const Rows<float> out = product_.out.from(at.row, (at.column + column) * side);
#pragma GCC unroll 4
        for (Index row = 0; row < at.rows; ++row) {
          S::store(Integers::finish(__builtin_bit_cast(typename S::Signed, sums[row]), left[row], header, bias),
                   out[row]);
        }
      }
    }
  }

  Product<float> product_;
  Rows<const float> columns_;
  Index count_;
  Index tiles_;  // in the depth
};

// Few rows are faster on the vector instructions, which take the same operands.
template <class S, class Amx>
class TileExtension {
  using Integers = IntegerDot<S, FourBytes<std::uint8_t>>;

 public:
  static constexpr Extension extension(bool (*usable)()) {
    return {"amx",
            &kAvx512,
            usable,
            {.float16 = {},
             .bfloat16 = Pairs<S>::multiplier(8, &TileProduct<S, Amx, void>::multiply, &multiply_pairs_row),
             .int8 = {Precision::int8, 4, 12, &Integers::prepare, &multiply_bytes, &multiply_bytes}}};
  }

 private:
  static void multiply_pairs_row(const Product<float>& product, Rows<const float> columns, Index count, Index depth) {
    kAvx512Bf16.multipliers.bfloat16.multiply(product, columns, count, depth);
  }
  // Both give the same bits, so the choice may differ from call to call.
  static void multiply_bytes(const Product<float>& product, Rows<const float> columns, Index count, Index depth) {
    constexpr Index fewest_rows = 5;
    (product.rows < fewest_rows ? kAvx512Vnni.multipliers.int8.multiply : &TileProduct<S, Amx, Integers>::multiply)(
        product, columns, count, depth);
  }
};

}  // namespace recurra::cpu::simd
