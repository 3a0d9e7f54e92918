// The GPU back end, kernels and all, on the emulator. Each new tiling costs a compilation, so the cases are chosen to
// reach every edge of the kernels with few of them.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/gpu/probes/bare_exchange.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/every_option.hpp"
#include "gpu/helpers.hpp"
#include "gpu/layer_case.hpp"
#include "stack/plan.hpp"
#include "support/differential.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;
using test::agrees;
using test::random_batch;

class Kernels : public testing::TestWithParam<Case> {};

TEST_P(Kernels, MeetTheErrorRuleWithEveryOption) {
  const Case& shape = GetParam();
  expect_agreement_with_every_option(problem_of(shape), shape.hidden < 100 ? 35 : 5, shape.batch);
}

constexpr std::array kCases = {
    Case{"direct_lstm", "block:sequences=1,warps=1", lstm, float32, 18, 0, 3},
    Case{"direct_gru", "block:sequences=4,warps=4", gru, float16, 31, 0, 5},
    Case{"block_with_idle_warps", "block:sequences=1,warps=12", gru, float32, 70, 0, 4},
    Case{"block_of_many_rounds", "block:sequences=10,warps=8", tanh, bfloat16, 64, 0, 11},
    Case{"block_with_projection", "block:sequences=2,warps=4", lstm, float16, 50, 13, 3},
    Case{"cluster_with_a_ragged_depth", "cluster:groups=1,sequences=8,warps=8", lstm, float32, 150, 0, 9},
    Case{"cluster_with_a_missing_group", "cluster:groups=2,sequences=6,warps=8", gru, float16, 90, 0, 7},
    Case{"cluster_of_over_eight", "cluster:groups=1,sequences=20,warps=8", relu, float32, 290, 0, 21},
    Case{"cluster_with_shared_tiles", "cluster:groups=2,sequences=2,warps=12", lstm, bfloat16, 320, 0, 2},
    Case{"cluster_with_projection", "cluster:groups=2,sequences=3,warps=4", lstm, float32, 170, 70, 4},
    Case{"grid_with_a_ragged_depth", "grid:groups=1,sequences=3", lstm, float32, 150, 0, 5},
    Case{"grid_with_a_missing_group", "grid:groups=2,sequences=20", gru, float16, 90, 0, 21},
    Case{"grid_with_projection", "grid:groups=2,sequences=2", lstm, float32, 170, 70, 3},
    Case{"stepwise_lstm", "stepwise", lstm, float32, 37, 0, 3},
    Case{"stepwise_projection", "stepwise", lstm, float64, 21, 9, 4},
    Case{"stepwise_gru", "stepwise", gru, bfloat16, 19, 0, 5},
    Case{"stepwise_relu", "stepwise", relu, float16, 33, 0, 3},
    Case{"block_of_an_odd_16_bit_width", "block:sequences=9,warps=8", lstm, float16, 45, 0, 10},
    Case{"cluster_with_scaled_shared_tiles", "cluster:groups=2,sequences=9,warps=12", lstm, float32, 200, 0, 9},
    Case{"split_block", "block:sequences=3,warps=12", gru, float32, 70, 0, 4, false},
    Case{"split_cluster_with_shared_tiles", "cluster:groups=2,sequences=3,warps=8", lstm, float32, 200, 0, 4, false},
    Case{"split_grid_with_projection", "grid:groups=2,sequences=2", lstm, float32, 150, 70, 3, false},
    Case{"turing_block", "block:sequences=2,warps=8", lstm, float16, 46, 0, 3, true, emulator::kTuring},
    Case{"turing_grid_in_bfloat16", "grid:groups=2,sequences=4", gru, bfloat16, 72, 0, 5, true, emulator::kTuring},
};
INSTANTIATE_TEST_SUITE_P(Emulated, Kernels, testing::ValuesIn(kCases), testing::PrintToStringParamName());

constexpr const Case& kBlock = kCases[2];
constexpr const Case& kCluster = kCases[5];
constexpr const Case& kRelu = kCases[7];
constexpr const Case& kGrid = kCases[10];
constexpr const Case& kStepwise = kCases[13];

TEST(Kernels, CarryTheStateFromOneWindowToTheNext) {
  for (const Case& shape : {kBlock, kCluster, kGrid, kStepwise}) {
    Problem problem = problem_of(shape, emulator::kSecondHopper);
    problem.training = false;
    for (const BatchKind kind : {BatchKind::dense, BatchKind::packed, BatchKind::padded}) {
      const emulator::Recording recording;
      EXPECT_TRUE(agrees(problem, random_batch(kind, shape.hidden > 100 ? 6 : 23, shape.batch), {.resets = 0.2}));
      EXPECT_GT(std::ranges::count(recording.work(), "product", &emulator::Work::name), 2);
    }
  }
}

TEST(Kernels, RunOneWayLayersAsAWavefront) {
  for (const Case& shape : {kCases[0], kCases[1], kBlock, kCases[9]}) {
    Problem problem = problem_of(shape);
    problem.backend += ",window=3";
    problem.layers = shape.projection > 0 ? 2 : 5;
    for (int variant = 0; variant < 4; ++variant) {
      const Direction direction = problem.direction = variant % 2 == 0 ? Direction::forward : Direction::reverse;
      problem.training = variant >= 2;
      const Batch batch =
          random_batch(direction == Direction::forward ? BatchKind::dense : BatchKind::padded, 8, shape.batch);
      EXPECT_TRUE(contains(Plan(with_batch(problem, batch)).explain().at(1).reason, "layers at once"));
      EXPECT_TRUE(agrees(problem, batch, {.resets = 0.2, .cell_states = shape.cell == lstm}));
    }
  }
}

TEST(Kernels, RunOneWayLayersStepwiseAtOnce) {
  for (const Case& shape : {kStepwise, kCases[14], kCases[15]}) {
    Problem problem = problem_of(shape, emulator::kSecondHopper);
    problem.backend = "stepwise:layers=3,parts=4";
    problem.direction = Direction::forward;
    problem.layers = 4;
    EXPECT_TRUE(contains(Plan(with_batch(problem, Batch::dense(9, 3))).explain().at(2).reason, "3 layers at once"));
    expect_agreement_with_every_option(problem, 9, shape.batch);
    problem.training = false;
    EXPECT_TRUE(agrees(problem, random_batch(BatchKind::packed, 23, shape.batch), {.resets = 0.2}));
  }
}

// A tile past the edge of the weights is zero, and zero times infinity is NaN.
TEST(Kernels, SaturateOnAnInfinityInAnyUnitOfTheState) {
  for (const Case& shape : {kCluster, kGrid, kCases[20]}) {
    Problem problem = problem_of(shape);
    problem.direction = Direction::forward;
    const Batch batch = Batch::dense(2, 3);
    test::Operands operands = test::random_operands(problem, batch);
    operands.h0.at(0) = -INFINITY;
    operands.h0.back() = INFINITY;
    const test::Report report = test::compare(problem, batch, operands);
    for (const test::TensorError& each : report.errors) {
      if (each.name == "y" || each.name == "cn") {
        EXPECT_TRUE(each.passes()) << shape << report;
      }
    }
  }
}

TEST(Kernels, OutgrowASmallDeviceInWeightsAndInBatch) {
  const Problem problem = problem_of({"", "grid:groups=2,sequences=1", lstm, bfloat16, 300, 0, 0}, emulator::kSlice);
  const emulator::Recording recording;
  EXPECT_TRUE(agrees(problem, random_batch(BatchKind::packed, 5, 2)));
  EXPECT_GE(std::ranges::count(recording.work(), "recurra_grid_lstm_backward", &emulator::Work::name), 2);
}

TEST(Kernels, TakeTheGradientOfASingleStepFromTheInitialStateAlone) {
  for (const bool given : {false, true})
    EXPECT_TRUE(agrees(problem_of(kBlock), Batch::dense(1, 4), {.initial_state = given}));
}

TEST(Kernels, RunASingleStepInOneLaunchForEachLayer) {
  for (const Case& shape : {Case{"", "auto", lstm, float32, 9, 0, 11}, Case{"", "auto", gru, bfloat16, 5, 0, 3}}) {
    Problem problem = problem_of(shape);
    problem.training = false;
    problem.input = 150;
    problem.layers = 2;
    {
      const emulator::Recording recording;
      EXPECT_TRUE(agrees(problem, Batch::dense(1, shape.batch), {.resets = 0.4, .cell_states = true}));
      EXPECT_TRUE(std::ranges::all_of(recording.work(),
                                      [](const auto& work) { return work.name.starts_with("recurra_single_step"); }));
    }
    EXPECT_TRUE(agrees(problem, random_batch(BatchKind::padded, 1, shape.batch), {.initial_state = false}));
  }
}

TEST(Kernels, StackLayersWithDropoutOverAnInputOfNoWidth) {
  Problem problem = problem_of(kBlock);
  problem.input = 0;
  problem.layers = 3;
  problem.dropout = 0.3;
  EXPECT_TRUE(agrees(problem, random_batch(BatchKind::padded, 4, 3)));
}

TEST(Kernels, ClampLengthsThatLieOnTheDevice) {
  const std::array<Index, 4> lengths = {2, -5, Index{1} << 40, 0};
  EXPECT_TRUE(agrees(problem_of(kBlock), Batch::padded_on_device(4, lengths.size(), lengths.data())));
}

TEST(Kernels, ReadTablesLongerThanOneLaunchCarries) {
  Problem problem = problem_of(kCases[0]);
  problem.direction = Direction::forward;
  EXPECT_TRUE(agrees(problem, random_batch(BatchKind::packed, 1100, 2)));
}

TEST(Kernels, PassACountThroughEveryBareExchange) {
  for (const char* strategy : {"block", "cluster", "grid"}) {
    alignas(128) std::array<unsigned, kExchangeBytes / sizeof(unsigned)> memory{};
    memory.fill(1);
    launch_bare_exchange(emulator::kHopper, strategy, 9, memory.data(), nullptr);
    EXPECT_EQ(memory[0], 9) << strategy;
  }
}

// With no bias a ReLU layer is homogeneous, so every scale is as easy as every other, if the range is kept.
TEST(Kernels, KeepTheRangeOfFloat32WithFloat16Operands) {
  Problem problem = problem_of(kRelu);
  problem.direction = Direction::forward;
  problem.bias = false;
  const Batch batch = Batch::dense(3, 2);
  for (const int exponent : {-100, 100}) {
    test::Operands operands = test::random_operands(problem, batch);
    const auto scale = [](std::initializer_list<test::Values*> tensors, int power) {
      for (test::Values* tensor : tensors) {
        for (double& value : *tensor) value = std::ldexp(value, power);
      }
    };
    scale({&operands.x, &operands.h0}, exponent);
    scale({&operands.dy, &operands.dhn}, -exponent);
    const test::Report report = test::compare(problem, batch, operands);
    EXPECT_TRUE(report.passes()) << report;
  }
}

}  // namespace
}  // namespace recurra::gpu
