#pragma once

#include <arm_neon.h>

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu {
namespace {

struct Neon : simd::Unmasked {
  static constexpr int bytes = 16;
  static constexpr int accumulators = 24;

  static float32x4_t load_halves(const void* from) { return vcvt_f32_f16(load_part<float16x4_t>(from, 8)); }
  static uint32x4_t load_shorts(const void* from) { return vmovl_u16(load_part<uint16x4_t>(from, 8)); }
};

}  // namespace
}  // namespace recurra::cpu
