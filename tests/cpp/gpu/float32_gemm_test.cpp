// Our own GEMM for true float32, on the emulator.
#include "backends/gpu/support/float32_gemm.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "gpu/cuda/devices.hpp"
#include "gpu/emulator/emulator.hpp"

namespace recurra::gpu {
namespace {

struct Operands {
  GemmShape shape;
  std::vector<float> a, b, c;

  // Each row of op(a) has a magnitude of its own, from 1e-20 to 1e20.
  Operands(bool a_transposed, bool b_transposed) : shape{132, 36, 68, {140, a_transposed}, {72, b_transposed}, 40} {
    shape.repeats = {2, Index{140} * 132, Index{72} * 68, Index{40} * 132};
    std::mt19937 random(0);
    std::normal_distribution<float> normal;
    for (auto [matrix, step] : {std::pair{&a, shape.repeats.a}, {&b, shape.repeats.b}, {&c, shape.repeats.c}}) {
      matrix->resize(2 * step);
      for (float& value : *matrix) value = normal(random);
    }
    for (Index i = 0; i < 2 * shape.m; ++i) {
      const float scale = std::pow(10.0F, static_cast<float>(i % 41 - 20));
      for (Index k = 0; k < shape.k; ++k) left(i, k) *= scale;
      for (Index column = 0; column < shape.n; ++column) c[i * 40 + column] *= scale;
    }
  }

  // Rows count through both repeats.
  float& left(Index i, Index k) {
    const Index row = i % shape.m;
    return a[i / shape.m * shape.repeats.a + (shape.a.transposed ? k * 140 + row : row * 140 + k)];
  }
  float& right(Index i, Index k, Index column) {
    return b[i / shape.m * shape.repeats.b + (shape.b.transposed ? column * 72 + k : k * 72 + column)];
  }

  std::vector<float> multiply(bool accumulate) {
    Runtime& runtime = open_runtime(emulator::kHopper);
    const Entered entered(runtime);
    std::vector<float> result = c;
    plan_float32_gemm(runtime, shape)->run(a.data(), b.data(), result.data(), accumulate, nullptr, nullptr);
    return result;
  }
};

TEST(Float32Gemm, KeepsThePrecisionAndTheRangeOfFloat32InEveryLayout) {
  for (const auto& [a_transposed, b_transposed] : {std::pair{false, true}, {false, false}, {true, false}}) {
    Operands operands(a_transposed, b_transposed);
    const bool accumulate = !b_transposed;
    const std::vector<float> result = operands.multiply(accumulate);
    for (Index i = 0; i < 2 * operands.shape.m; ++i) {
      double distance = 0, size = 0;
      for (Index column = 0; column < operands.shape.n; ++column) {
        double exact = accumulate ? operands.c[i * 40 + column] : 0;
        for (Index k = 0; k < operands.shape.k; ++k) exact += 1.0 * operands.left(i, k) * operands.right(i, k, column);
        distance += std::pow(result[i * 40 + column] - exact, 2);
        size += exact * exact;
      }
      ASSERT_LT(std::sqrt(distance / size), 4e-7) << "row " << i;
      ASSERT_EQ(result[i * 40 + 36], operands.c[i * 40 + 36]) << "row " << i << " is written past its end";
    }
  }
}

TEST(Float32Gemm, KeepsInfinitiesAndNansInTheirRows) {
  Operands operands(false, true);
  operands.left(1, 67) = -INFINITY;
  operands.left(2, 0) = std::bit_cast<float>(0x7fffffff);
  operands.left(3, 5) = std::bit_cast<float>(0x7fc00000);
  const std::vector<float> result = operands.multiply(false);
  for (Index column = 0; column < operands.shape.n; ++column) {
    EXPECT_TRUE(std::isfinite(result[column]) && std::isfinite(result[160 + column]));
    EXPECT_EQ(result[40 + column], operands.right(1, 67, column) > 0 ? -INFINITY : INFINITY);
    EXPECT_TRUE(std::isnan(result[80 + column]) && std::isnan(result[120 + column]));
  }
}

TEST(Float32Gemm, KeepsTheLargestNumbersFinite) {
  Operands operands(false, true);
  operands.left(0, 3) = std::numeric_limits<float>::max();
  operands.left(1, 3) = std::numeric_limits<float>::lowest();
  for (Index column = 0; column < operands.shape.n; ++column) operands.right(0, 3, column) = column % 2 == 0 ? 0 : 0.25;
  const std::vector<float> result = operands.multiply(false);
  for (Index column = 0; column < operands.shape.n; ++column) {
    EXPECT_TRUE(std::isfinite(result[column]) && std::isfinite(result[40 + column]));
    EXPECT_TRUE(column % 2 == 0 || std::abs(result[column] / std::numeric_limits<float>::max() - 0.25) < 1e-6);
  }
}

TEST(Float32Gemm, IsChosenOnlyWhereItBeatsTheLibrary) {
  const auto suits = [](int capability, Index rows, Index depth, bool tf32 = false) {
    return suits_float32_gemm(
        {rows, 1024, depth, {depth}, {depth, true}, 1024, DataType::float32, DataType::float32, tf32},
        nvidia_device(capability));
  };
  EXPECT_TRUE(suits(90, 10000, 256));
  EXPECT_TRUE(suits(80, 10000, 256));
  EXPECT_FALSE(suits(89, 10000, 256));
  EXPECT_FALSE(suits(75, 10000, 256));
  EXPECT_FALSE(suits(90, 10000, 256, true));
  EXPECT_FALSE(suits(90, 10000, 255));
  EXPECT_FALSE(suits(90, 10000, 16));
  EXPECT_FALSE(suits(90, 100, 256));
}

}  // namespace
}  // namespace recurra::gpu
