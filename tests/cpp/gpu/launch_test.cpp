#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "gpu/vendor.hpp"
#include "support/buffer.hpp"

namespace recurra::gpu {
namespace {

class Launch : public EitherVendor {
 protected:
  template <class T>
  std::vector<T> run(const Kernel& kernel, const LaunchShape& shape, const std::vector<T>& in,
                     const std::vector<T>& out) {
    T* result = on_device(out);
    const ProbeArguments arguments = {on_device(in), result, 0};
    kernel.launch(shape, &arguments, nullptr);
    return on_host(result, std::ssize(out));
  }
};
INSTANTIATE_TEST_SUITE_P(, Launch, testing::Bool(), vendor_name);

TEST_P(Launch, ReachesEveryThreadWithAllOfTheSharedMemory) {
  const LaunchShape shape = {
      .blocks = 3, .planes = 2, .threads = 64, .shared_bytes = runtime_->properties().shared_bytes};
  std::vector<unsigned> expected(384);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(run<unsigned>(kernel("PassAround"), shape, {0}, std::vector(384, ~0U)), expected);
}

TEST_P(Launch, AShapeThatDoesNotFitHasNoResidentsAndIsRefused) {
  const Kernel& any = kernel("PassAround");
  const int all = runtime_->properties().shared_bytes;
  EXPECT_EQ(any.resident({.threads = 64, .shared_bytes = all}), runtime_->properties().multiprocessors);
  const ProbeArguments arguments{};
  for (const LaunchShape& shape : {LaunchShape{.threads = 128}, LaunchShape{.threads = 64, .shared_bytes = all + 1},
                                   LaunchShape{.blocks = 64, .threads = 64, .cluster = 64}}) {
    EXPECT_EQ(any.resident(shape), 0);
    EXPECT_PRED2(contains, error_of([&] { any.launch(shape, &arguments, nullptr); }), "launch probe");
  }
  EXPECT_EQ(run<unsigned>(any, {.threads = 64, .shared_bytes = 256}, {0}, std::vector(64, 0U)).back(), 63U);
}

TEST_P(Launch, ZeroClearsOnlyItsBytes) {
  char* memory = on_device(std::vector<char>(6, 1));
  runtime_->zero(memory + 1, 3, nullptr);
  runtime_->zero(nullptr, 0, nullptr);
  EXPECT_EQ(on_host(memory, 6), (std::vector<char>{1, 0, 0, 0, 1, 1}));
}

TEST_P(Launch, SixteenBitTypesRoundToNearestEven) {
  std::vector<float> values = {0,         -0.0F,     65504,      65519,        65520,      -1e30F,
                               0x1p-24F,  0x1p-25F,  0x1.8p-24F, 0x1.ffep-15F, 0x1.002p0F, 0x1.006p0F,
                               0x1.01p0F, 0x1.03p0F, INFINITY,   NAN};
  while (values.size() < 64)
    values.push_back(std::ldexp(std::sin(values.size() * 1.0F), static_cast<int>(values.size() % 40) - 26));
  const std::vector<float> out = run(kernel("Rounding"), {.threads = 64}, values, std::vector<float>(128));
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double expected = test::round_to(i % 2 == 0 ? DataType::float16 : DataType::bfloat16, values[i / 2]);
    EXPECT_TRUE(out[i] == expected || (std::isnan(out[i]) && std::isnan(expected))) << i << ": " << out[i];
  }
}

TEST_P(Launch, LanesExchangeWithinTheirWarp) {
  if (runtime_->properties().capability < 80) GTEST_SKIP() << "needs matrix units";
  std::vector<unsigned> in(64);
  std::iota(in.begin(), in.end(), 0);
  const std::vector<unsigned> out = run(kernel("WarpExchange"), {.threads = 64}, in, in);
  for (unsigned i = 0; i < 64; ++i) EXPECT_EQ(out[i], 1000 * (i | 31) + (i & 32) + (i + 5) % 32);
}

TEST_P(Launch, TheMatrixUnitUsesPtxFragments) {
  if (runtime_->properties().capability < 80) GTEST_SKIP() << "needs matrix units";
  std::vector<float> in(256 + 128);
  for (std::size_t i = 0; i < in.size(); ++i) in[i] = static_cast<float>(i * i % 37) - 18;
  std::vector<float> start(128);
  std::iota(start.begin(), start.end(), 0);
  std::vector<float> expected = start;
  for (int i = 0; i < 128; ++i) {
    for (int k = 0; k < 16; ++k) expected[i] += in[i / 8 * 16 + k] * in[256 + k * 8 + i % 8];
  }
  EXPECT_EQ(run(kernel("MatrixProduct<Half>"), {.threads = 32}, in, start), expected);
  EXPECT_EQ(run(kernel("MatrixProduct<BFloat16>"), {.threads = 32}, in, start), expected);
}

TEST_P(Launch, CopiesLandAndRunsOfThemCanBeSent) {
  if (!runtime_->properties().clusters) GTEST_SKIP() << "needs clusters";
  std::vector<unsigned> in(128);
  std::iota(in.begin(), in.end(), 0x11223300);
  const LaunchShape shape = {.blocks = 2, .threads = 64, .cluster = 2, .shared_bytes = 528};
  const std::vector<unsigned> out = run(kernel("CopyAndSwap"), shape, in, in);
  for (unsigned i = 0; i < 128; ++i) EXPECT_EQ(out[i], 0x223300 + (i ^ 64));
}

TEST_P(Launch, BlocksOfAClusterExchangeValues) {
  if (!runtime_->properties().clusters) GTEST_SKIP() << "needs clusters";
  for (const int size : {2, 5, 16}) {
    const Kernel& exchange = kernel(text("AllToAll<", size, ">"));
    const LaunchShape shape = {.blocks = 2U * size, .threads = 64, .cluster = size, .shared_bytes = 16 + 512 * size};
    if (size > 8 && runtime_->properties().architecture != "sm_90a") continue;  // only 8 is promised everywhere
    EXPECT_GT(exchange.resident(shape), 0);
    const std::vector<unsigned> out =
        run<unsigned>(exchange, shape, {0}, std::vector(shape.blocks * std::size_t{64}, 0U));
    for (unsigned i = 0; i < out.size(); ++i) {
      const unsigned first_sum = size * (i % 64) + 32 * size * (size - 1);
      ASSERT_EQ(out[i], first_sum * size * size * size * size) << "thread " << i << " in clusters of " << size;
    }
  }
}

}  // namespace
}  // namespace recurra::gpu
