#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "backends/gpu/vendor/gemm_split.hpp"
#include "gpu/vendor.hpp"
#include "support/buffer.hpp"

namespace recurra::gpu {
namespace {

using enum DataType;
using test::Values;

struct Types {
  DataType operand, result;
  bool tf32;
};
constexpr std::array<Types, 7> kTypes = {{{float32, float32, false},
                                          {float32, float32, true},
                                          {float64, float64, false},
                                          {float16, float16, false},
                                          {float16, float32, false},
                                          {bfloat16, bfloat16, false},
                                          {bfloat16, float32, false}}};

// Bit 0 of `transposes` is for a, and bit 1 for b. Rows are `gap` elements apart.
GemmShape shape_of(Index m, Index n, Index k, const Types& types, int transposes, Index gap) {
  const bool a = (transposes & 1) != 0;
  const bool b = (transposes & 2) != 0;
  return {m, n, k, {(a ? m : k) + gap, a}, {(b ? k : n) + gap, b}, n + gap, types.operand, types.result, types.tf32};
}

std::string spell_out(const GemmShape& shape) {
  return text(name_of(shape.operand), shape.tf32 ? " (TF32) " : " ", shape.m, " x ", shape.n, " x ", shape.k, " into ",
              name_of(shape.result), ", strides ", shape.a.stride, shape.a.transposed ? "T, " : ", ", shape.b.stride,
              shape.b.transposed ? "T, " : ", ", shape.c_stride);
}

// Small whole numbers, whose sums are exact in any order, with NaN between the rows.
struct Matrix {
  Matrix(Index rows, Index columns, const MatrixLayout& given, std::mt19937& random)
      : layout(given), values((given.transposed ? columns : rows) * given.stride, NAN) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) at(row, column) = static_cast<double>(random() % 5) - 2;
    }
  }
  double& at(Index row, Index column) {
    return values[layout.transposed ? column * layout.stride + row : row * layout.stride + column];
  }

  MatrixLayout layout;
  Values values;
};

class Gemms : public EitherVendor {
 protected:
  void* place(DataType type, const Values& values, bool misaligned) {
    return on_device(test::Buffer(type, values).bytes(), misaligned ? size_of(type) : 0);
  }

  // Bits 0 to 2 of `misaligned` are for a, b and c.
  Values run(const Gemm& product, const GemmShape& shape, const Values& a, const Values& b, const Values& c,
             bool accumulate, int misaligned = 0) {
    void* result = place(shape.result, c, (misaligned & 4) != 0);
    const Index bytes = product.workspace_bytes();
    EXPECT_LE(bytes, Index{32} << 20);
    auto* workspace = static_cast<char*>(advance(allocate(kAlignment + bytes + 1), kAlignment));
    upload(workspace + bytes, "!", 1);
    product.run(place(shape.operand, a, (misaligned & 1) != 0), place(shape.operand, b, (misaligned & 2) != 0), result,
                accumulate, workspace, nullptr);
    EXPECT_EQ(on_host(workspace + bytes, 1)[0], '!');
    const test::Buffer out(shape.result, c);
    download(out.data(), result, std::ssize(c) * size_of(shape.result));
    return out.read(shape.result);
  }

  void expect_exact(const Gemm& product, const GemmShape& shape, bool accumulate, int misaligned = 0) {
    SCOPED_TRACE(text(spell_out(shape), accumulate ? ", accumulating" : "", ", misaligned ", misaligned));
    Matrix a(shape.m, shape.k, shape.a, random_);
    Matrix b(shape.k, shape.n, shape.b, random_);
    Matrix c(shape.m, shape.n, {.stride = shape.c_stride}, random_);
    const Values out = run(product, shape, a.values, b.values, accumulate ? c.values : Values(c.values.size(), NAN),
                           accumulate, misaligned);
    for (Index row = 0; row < shape.m; ++row) {
      for (Index column = 0; column < shape.n; ++column) {
        double sum = accumulate ? c.at(row, column) : 0;
        for (Index k = 0; k < shape.k; ++k) sum += a.at(row, k) * b.at(k, column);
        ASSERT_EQ(out[row * shape.c_stride + column], test::round_to(shape.result, sum)) << row << ", " << column;
      }
      for (Index gap = shape.n; gap < shape.c_stride; ++gap) ASSERT_TRUE(std::isnan(out[row * shape.c_stride + gap]));
    }
  }

  std::mt19937 random_{1};
};
INSTANTIATE_TEST_SUITE_P(, Gemms, testing::Bool(), vendor_name);

TEST_P(Gemms, AreExactForEveryTypeAndTransposition) {
  for (const Types& types : kTypes) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      for (const auto& [m, n, k, gap] :
           {std::array{40, 24, 64, 8}, {13, 7, 19, 2}, {1, 9, 5, 0}, {9, 1, 5, 0}, {5, 9, 1, 0}, {1, 1, 1, 0}}) {
        const GemmShape shape = shape_of(m, n, k, types, transposes, gap);
        expect_exact(*runtime_->plan(shape), shape, false);
        expect_exact(*runtime_->plan(shape), shape, true);
      }
    }
  }
}

TEST_P(Gemms, OnePlanServesEveryAlignment) {
  for (const Types& types : kTypes) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      const GemmShape shape = shape_of(32, 48, 64, types, transposes, 0);
      const auto product = runtime_->plan(shape);
      for (const int misaligned : {1, 2, 4, 7, 0}) expect_exact(*product, shape, transposes == 1, misaligned);
    }
  }
}

// The shape of a weight's gradient. Rounding any partial sum to 16 bits would show.
TEST_P(Gemms, ALongSumIsRoundedOnce) {
  for (const Types& types : kTypes) {
    const GemmShape shape = shape_of(16, 8, 40'000, types, 1, 0);
    expect_exact(*runtime_->plan(shape), shape, false);
    expect_exact(*runtime_->plan(shape), shape, true, 7);
  }
}

TEST_P(Gemms, UseTf32OnlyWhenAsked) {
  if (!runtime_->properties().tf32) GTEST_SKIP() << "needs TF32";
  for (const bool tf32 : {false, true}) {
    const GemmShape shape = shape_of(512, 256, 256, {float32, float32, tf32}, 2, 0);
    const Values out = run(*runtime_->plan(shape), shape, Values(shape.m * shape.k, 1 + 0x1p-14),
                           Values(shape.k * shape.n, 1), Values(shape.m * shape.n), false);
    EXPECT_EQ(out[0], tf32 ? 256 : 256 + 0x1p-6);
  }
}

TEST_P(Gemms, PiecesStayWithinTheLimitsAndAddUpToTheWhole) {
  const GemmLimits limits = {.span = 200, .side = 9};
  for (const Types& types : {kTypes[2], kTypes[4]}) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      const GemmShape whole = shape_of(23, 20, 31, types, transposes, 3);
      const auto plan = [&](const GemmShape& piece) {
        EXPECT_LE(std::max(piece.m, piece.n), limits.side);
        EXPECT_LE((piece.a.transposed ? piece.k : piece.m) * piece.a.stride, limits.span);
        EXPECT_LE((piece.b.transposed ? piece.n : piece.k) * piece.b.stride, limits.span);
        EXPECT_LE(piece.m * piece.c_stride, limits.span);
        return runtime_->plan(piece);
      };
      const auto product = plan_in_parts(whole, plan, limits);
      expect_exact(*product, whole, false);
      expect_exact(*product, whole, true);
    }
  }
}

TEST(Pieces, ARowPastThirtyTwoBitsIsRefused) {
  const GemmShape shape = shape_of(2, 2, Index{1} << 31, kTypes[0], 0, 0);
  EXPECT_PRED2(contains, error_of([&] { plan_in_parts(shape, {}); }), "2147483648 elements");
}

}  // namespace
}  // namespace recurra::gpu
