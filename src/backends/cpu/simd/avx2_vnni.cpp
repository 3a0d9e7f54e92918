#include "backends/cpu/processor.hpp"
#include "backends/cpu/simd/avx2.hpp"
#include "backends/cpu/simd/product.hpp"

namespace recurra::cpu {
namespace {

using S = simd::Simd<Avx2, float>;

struct Vnni : simd::FourBytes<std::uint8_t> {
  // The encoding without AVX-512.
  [[gnu::always_inline]] static S::Signed add(S::Signed sum, S::Signed left, S::Signed weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(left), "x"(weights));
    return sum;
  }
};

}  // namespace

constinit const Extension kAvx2Vnni = {
    "vnni", &kAvx2, &has_avx_vnni, {.int8 = simd::PackedProduct<S, simd::IntegerDot<S, Vnni>>::multiplier(4)}};

}  // namespace recurra::cpu
