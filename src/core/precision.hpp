#pragma once

#include "core/sizes.hpp"

namespace recurra {

// Of a Model's matrix. Its states, biases and gates are always float32.
enum class Precision { float32, float16, bfloat16, int8 };

[[gnu::always_inline]] constexpr Index size_of(Precision precision) {
  return precision == Precision::float32 ? 4 : (precision == Precision::int8 ? 1 : 2);
}

// How to read a matrix's elements. An int8 stands for scale * (element - zero point), with those of its row.
struct Coding {
  Precision precision = Precision::float32;
  const float* scales = nullptr;
  const std::int8_t* zero_points = nullptr;
};

}  // namespace recurra
