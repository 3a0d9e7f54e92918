// AMX's instructions in software, under the real kernels. What would fault on the hardware aborts.
#include "cpu/amx_stand_in.hpp"

#include <cstdio>
#include <cstdlib>

#include "backends/cpu/processor.hpp"
#include "backends/cpu/simd/tiles.hpp"

namespace recurra::cpu {
namespace {

using S = simd::Simd<Avx512, float>;

struct State {
  bool configured = false;
  simd::TileShapes shapes;
  math::Values<S::Square, 8> tiles;
  Index products = 0;
};
thread_local State state{};

void require(bool condition, const char* fault) {
  if (!condition) {
    std::fprintf(stderr, "AMX would fault: %s\n", fault);
    std::abort();
  }
}

int rows_of(int tile) {
  require(state.configured && tile < 8 && state.shapes.rows[tile] > 0, "the tile is not configured");
  return state.shapes.rows[tile];
}

// `add` takes a vector of sums, a word of the left row in every lane, and a row of the right tile.
template <class Add>
void multiply(int sum, int left, int right, const Add& add) {
  require(sum != left && sum != right && left != right, "two operands are the same tile");
  require(rows_of(sum) == rows_of(left) && rows_of(right) == 16, "the shapes do not match");
  ++state.products;
  for (int row = 0; row < rows_of(sum); ++row) {
    for (int k = 0; k < 16; ++k) {
      const S::Bits word = S::Bits{} + S::bits(state.tiles[left][row])[k];
      state.tiles[sum][row] = add(state.tiles[sum][row], word, S::bits(state.tiles[right][k]));
    }
  }
}

struct StandIn {
  static void configure(const simd::TileShapes& shapes) {
    static_assert(sizeof(shapes) == 64 && offsetof(simd::TileShapes, row_bytes) == 16 &&
                  offsetof(simd::TileShapes, rows) == 48);
    require(shapes.palette == 1, "the palette is unknown");
    for (int tile = 0; tile < 16; ++tile) {
      require(tile < 8 ? shapes.rows[tile] >= 1 && shapes.rows[tile] <= 16 && shapes.row_bytes[tile] == 64
                       : shapes.rows[tile] == 0 && shapes.row_bytes[tile] == 0,
              "a tile's shape is invalid");
    }
    state = {true, shapes, {}, state.products};
  }
  static void release() { state.configured = false; }

  template <int Tile>
  static void zero() {
    rows_of(Tile);
    state.tiles[Tile] = {};
  }
  template <int Tile>
  static void load(Rows<const float> from) {
    for (int row = 0; row < rows_of(Tile); ++row) {
      state.tiles[Tile][row] = S::load(from[row]);
    }
  }
  template <int Tile>
  static void stream(Rows<const float> from) {
    load<Tile>(from);
  }
  template <int Tile>
  static void store(Rows<float> to) {
    for (int row = 0; row < rows_of(Tile); ++row) {
      S::store(state.tiles[Tile][row], to[row]);
    }
  }

  template <int Sum, int Left, int Right>
  static void add_pairs() {
    multiply(Sum, Left, Right, [](S::Vector sums, S::Bits a, S::Bits b) {
      return sums + S::from_bits(a << 16) * S::from_bits(b << 16) +
             S::from_bits(a & 0xFFFF0000) * S::from_bits(b & 0xFFFF0000);
    });
  }
  template <int Sum, int Left, int Right>
  static void add_bytes() {
    multiply(Sum, Left, Right, [](S::Vector sums, S::Bits a, S::Bits b) {
      S::Bits total = S::bits(sums);
      for (int shift = 0; shift < 32; shift += 8) {
        const auto weights = __builtin_bit_cast(S::Signed, b << (24 - shift)) >> 24;
        total += (a >> shift & 0xFF) * __builtin_bit_cast(S::Bits, weights);
      }
      return S::from_bits(total);
    });
  }
};

}  // namespace

constinit const Extension kAmx =
    simd::TileExtension<S, StandIn>::extension([] { return has_avx512_vnni() && has_avx512_bf16(); });

}  // namespace recurra::cpu

recurra::Index recurra::test::tile_products() { return cpu::state.products; }
