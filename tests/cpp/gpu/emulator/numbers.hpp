// The 16-bit formats in software. Kernels include this file, so it includes nothing.
#pragma once

namespace recurra::gpu::emulator {

inline unsigned to_bits(float value) { return __builtin_bit_cast(unsigned, value); }
inline float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

// Clears the `dropped` low bits of the mantissa, rounding to nearest, ties to even.
inline float round_mantissa(float value, int dropped) {
  if (__builtin_isnan(value) != 0) return value;
  const unsigned bits = to_bits(value);
  return from_bits((bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped);
}

inline float from_bfloat16(unsigned short bits) { return from_bits(static_cast<unsigned>(bits) << 16); }
inline unsigned short to_bfloat16(float value) {
  return __builtin_isnan(value) != 0 ? 0x7fff : to_bits(round_mantissa(value, 16)) >> 16;
}

inline float from_float16(unsigned short bits) {
  const unsigned magnitude = bits & 0x7fffU;
  float value = from_bits((magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000));
  if (magnitude < 0x400) value = static_cast<float>(magnitude) * 0x1p-24F;
  return from_bits(to_bits(value) | (bits & 0x8000U) << 16);
}
inline unsigned short to_float16(float value) {
  if (__builtin_isnan(value) != 0) return 0x7fff;
  const unsigned sign = to_bits(value) >> 16 & 0x8000;
  const float magnitude = __builtin_fabsf(value);
  if (magnitude >= 65520) return sign | 0x7c00;
  // Floats from a half to one are as far apart as float16's denormals, so this sum does the rounding.
  if (magnitude < 0x1p-14F) return sign | (to_bits(magnitude + 0.5F) - to_bits(0.5F));
  return sign | (to_bits(round_mantissa(magnitude, 13)) - 0x38000000) >> 13;
}

}  // namespace recurra::gpu::emulator
