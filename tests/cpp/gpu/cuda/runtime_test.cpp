// What only a real GPU can show.
#include "backends/gpu/vendor/cuda/runtime.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "gpu/races.hpp"
#include "gpu/vendor.hpp"

namespace recurra::gpu::cuda {
namespace {

class Cuda : public VendorTest {
 protected:
  void SetUp() override { open(true); }

  void multiply(const GemmShape& shape, const void* a, const void* b, void* c) {
    const auto product = runtime_->plan(shape);
    product->run(a, b, c, false, allocate(product->workspace_bytes() + 1), nullptr);
  }
};

GemmShape square(Index side) {
  return {.m = side, .n = side, .k = side, .a = {side}, .b = {side}, .c_stride = side, .tf32 = true};
}

Handle current_context() {
  Handle context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

// First in its file, and under CTest alone in its process, so that cuBLASLt has not started.
TEST_F(Cuda, AColdCallCanBeCaptured) {
  constexpr Index kSide = 128;
  const float* ones = on_device(std::vector<float>(kSide * kSide + 1, 1));
  float* sums = on_device(std::vector<float>(kSide * kSide, 7));
  unsigned* indices = on_device(std::vector<unsigned>(128));
  void* workspace = allocate(32 << 20);
  Handle stream = nullptr;
  call_driver("cuStreamCreate", &stream, 1U);  // non-blocking, like PyTorch's

  call_driver("cuStreamBeginCapture_v2", stream, 0);  // the global mode
  const Kernel& cold = kernel("PassAround");
  const LaunchShape shape = {
      .blocks = 2, .threads = 64, .cluster = runtime_->properties().clusters ? 2 : 1, .shared_bytes = 256};
  EXPECT_GT(cold.resident(shape), 0);
  const ProbeArguments arguments = {nullptr, indices, 0};
  cold.launch(shape, &arguments, stream);
  runtime_->zero(sums, sizeof(float) * kSide * kSide, stream);
  const auto product = runtime_->plan(square(kSide));
  product->run(ones, ones, sums, true, workspace, stream);
  product->run(ones + 1, ones, sums, true, workspace, stream);
  Handle graph = nullptr;
  call_driver("cuStreamEndCapture", stream, &graph);

  EXPECT_EQ(on_host(sums, 1)[0], 7);
  EXPECT_EQ(on_host(indices, 128).back(), 0U);
  Handle executable = nullptr;
  call_driver("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  call_driver("cuGraphLaunch", executable, stream);
  EXPECT_EQ(on_host(sums, kSide * kSide), std::vector<float>(kSide * kSide, 2 * kSide));
  EXPECT_EQ(on_host(indices, 128).back(), 127U);
}

TEST_F(Cuda, EnteringNestsAndLeavesAThreadAsItWas) {
  const Handle primary = current_context();
  const auto visit = [&](int /*thread*/) {
    bool entered = false;
    {
      const Entered outer(*runtime_);
      { const Entered inner(*runtime_); }
      entered = current_context() == primary;
    }
    return entered && current_context() == nullptr;
  };
  EXPECT_EQ(race_threads(4, visit), 4);
}

TEST_F(Cuda, ADeviceThatIsNotThereIsRefused) {
  EXPECT_PRED2(contains, error_of([] { open_device(4096); }), "the device index is 4096");
}

TEST_F(Cuda, RunningOutOfMemoryHasItsOwnKindOfError) {
  try {
    allocate(Index{1} << 44);
    ADD_FAILURE() << "the GPU has 16 TiB";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::out_of_memory) << error.what();
  }
}

TEST_F(Cuda, PlansInUseAreKeptAndOthersForgotten) {
  const std::weak_ptr<const Gemm> used = runtime_->plan(square(8));
  const std::weak_ptr<const Gemm> unused = runtime_->plan(square(16));
  GemmShape shape = square(24);
  for (shape.m = 1; shape.m <= 1100; ++shape.m) {
    ASSERT_NE(runtime_->plan(shape), nullptr);
    ASSERT_FALSE(used.expired());
    ASSERT_EQ(runtime_->plan(square(8)), used.lock());
  }
  EXPECT_TRUE(unused.expired());
}

// x is all ones but for a last row of 64s: y = x . ones, and then x' . y, as for a weight's gradient.
TEST_F(Cuda, MatricesMayPassTwoBillionElements) {
  constexpr Index kRows = (Index{1} << 23) + 5;
  constexpr unsigned short kOne = 0x3c00, kSixtyFour = 0x5400, k256 = 0x5c00, k16384 = 0x7400;
  std::size_t free = 0, total = 0;
  call_driver("cuMemGetInfo_v2", &free, &total);
  if (free < std::size_t{5} << 30) GTEST_SKIP() << "needs 5 GiB";

  auto* x = static_cast<unsigned short*>(allocate(kRows * 256 * 2));
  for (Index row = 0; row < kRows; row += 1 << 20) {
    call_driver("cuMemsetD16_v2", x + row * 256, kOne, std::min<Index>(1 << 20, kRows - row) * 256);
  }
  call_driver("cuMemsetD16_v2", x + (kRows - 1) * 256, kSixtyFour, Index{256});
  auto* y = static_cast<unsigned short*>(allocate(kRows * 8 * 2));
  multiply({kRows, 8, 256, {256}, {8}, 8, DataType::float16, DataType::float16}, x, x, y);
  const std::vector<unsigned short> rows = on_host(y, kRows * 8);
  EXPECT_EQ(std::ranges::count(rows, k256), (kRows - 1) * 8);
  EXPECT_EQ(rows.back(), k16384);

  float* gradient = on_device(std::vector<float>(2048));
  multiply({256, 8, kRows, {256, true}, {8}, 8, DataType::float16, DataType::float32}, x, y, gradient);
  for (const float sum : on_host(gradient, 2048)) ASSERT_EQ(sum, (kRows - 1) * 256 + Index{64} * 16384);
}

}  // namespace
}  // namespace recurra::gpu::cuda
