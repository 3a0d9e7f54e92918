#include "backends/cpu/processor.hpp"
#include "backends/cpu/simd/neon.hpp"
#include "backends/cpu/simd/product.hpp"

namespace recurra::cpu {
namespace {

using S = simd::Simd<Neon, float>;

struct Sdot : simd::FourBytes<std::int8_t> {
  [[gnu::always_inline]] static S::Signed add(S::Signed sum, S::Signed left, S::Signed weights) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(left), vreinterpretq_s8_s32(weights));
  }
};

}  // namespace

constinit const Extension kNeonDot = {
    "dot", &kNeon, &has_dot_products, {.int8 = simd::PackedProduct<S, simd::IntegerDot<S, Sdot>>::multiplier(4)}};

}  // namespace recurra::cpu
