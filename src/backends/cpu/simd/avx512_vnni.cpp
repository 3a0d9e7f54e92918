#include "backends/cpu/processor.hpp"
#include "backends/cpu/simd/avx512.hpp"
#include "backends/cpu/simd/product.hpp"

namespace recurra::cpu {
namespace {

using S = simd::Simd<Avx512, float>;

struct Vnni : simd::FourBytes<std::uint8_t> {
  // Around the intrinsic, GCC 12 copies every sum to another register and back.
  [[gnu::always_inline]] static S::Signed add(S::Signed sum, S::Signed left, S::Signed weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(weights));
    return sum;
  }
};

}  // namespace

constinit const Extension kAvx512Vnni = {
    "vnni", &kAvx512, &has_avx512_vnni, {.int8 = simd::PackedProduct<S, simd::IntegerDot<S, Vnni>>::multiplier(4)}};

}  // namespace recurra::cpu
