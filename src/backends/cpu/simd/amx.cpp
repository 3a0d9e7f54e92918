#include "backends/cpu/processor.hpp"
#include "backends/cpu/simd/tiles.hpp"

namespace recurra::cpu {
namespace {

// The compilers' own macros take only literal tile numbers, and GCC's do not declare the memory that they read.
struct Amx {
  static void configure(const simd::TileShapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }
  static void release() { asm volatile("tilerelease"); }
  template <int Tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <int Tile>
  static void load(Rows<const float> from) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from.data), "r"(from.stride), "i"(Tile) : "memory");
  }
  // A load that leaves the first-level cache to other data.
  template <int Tile>
  static void stream(Rows<const float> from) {
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from.data), "r"(from.stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  static void store(Rows<float> to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to.data), "r"(to.stride), "i"(Tile) : "memory");
  }
  template <int Sum, int Left, int Right>
  static void add_pairs() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sum), "i"(Left), "i"(Right));
  }
  // Unsigned on the left, and signed on the right.
  template <int Sum, int Left, int Right>
  static void add_bytes() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sum), "i"(Left), "i"(Right));
  }
};

}  // namespace

constinit const Extension kAmx = simd::TileExtension<simd::Simd<Avx512, float>, Amx>::extension(&has_amx);

}  // namespace recurra::cpu
