// The portable kernels on the emulator, with the real device header for HIP, in waves of 64 and of 32.
#include <gtest/gtest.h>

#include <algorithm>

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
using emulator::kMi250;
using emulator::kMi300;
using emulator::kRadeon;
using test::agrees;
using test::random_batch;

class PortableKernels : public testing::TestWithParam<Case> {};

TEST_P(PortableKernels, MeetTheErrorRuleWithEveryOption) {
  const Case& shape = GetParam();
  const Problem problem = problem_of(shape);
  expect_agreement_with_every_option(problem, 9, shape.batch);
  for (const Plan::Choice& choice : Plan(with_batch(problem, Batch::dense(9, shape.batch))).explain())
    EXPECT_EQ(contains(choice.reason, "matrix units"), contains(shape.name, "waves")) << choice.reason;
}

// TF32 is off: these kernels keep all of float32.
constexpr std::array kCases = {
    Case{"block", "block:sequences=2", lstm, float32, 37, 0, 3, false, kRadeon},
    Case{"block_of_two_rounds", "block:sequences=16", gru, float16, 33, 0, 17, false, kMi250},
    Case{"block_in_waves_of_64", "block:sequences=3", lstm, float16, 45, 13, 4, false, kMi300},
    Case{"block_in_waves_of_32", "block:sequences=16", tanh, bfloat16, 35, 0, 17, false, kRadeon},
    Case{"grid", "grid:units=16,sequences=3", relu, float32, 70, 0, 5, false, kRadeon},
    Case{"grid_with_projection", "grid:units=8,sequences=2", lstm, float32, 77, 19, 3, false, kMi250},
    Case{"grid_in_waves_of_64", "grid:units=48,sequences=16", gru, bfloat16, 100, 0, 17, false, kMi300},
    Case{"grid_in_waves_of_32", "grid:units=24,sequences=4", lstm, float16, 50, 0, 5, false, kRadeon},
    Case{"float64_block", "block:sequences=2", gru, float64, 21, 0, 3, false, kMi250},
    Case{"float64_grid_in_waves_of_32", "grid:units=8,sequences=12", lstm, float64, 43, 19, 13, false,
         emulator::kHopper},
    Case{"grid_on_pascal", "grid:units=16,sequences=3", gru, float16, 40, 0, 5, false, emulator::kPascal},
    Case{"stepwise", "stepwise", lstm, float64, 21, 9, 4, false, kMi300},
};
INSTANTIATE_TEST_SUITE_P(Emulated, PortableKernels, testing::ValuesIn(kCases), testing::PrintToStringParamName());

constexpr const Case& kBlock = kCases[0];
constexpr const Case& kGrid = kCases[4];

TEST(PortableKernels, CarryTheStateFromOneWindowToTheNext) {
  for (const Case& shape : {kBlock, kGrid}) {
    Problem problem = problem_of(shape);
    problem.training = false;
    for (const BatchKind kind : {BatchKind::dense, BatchKind::packed, BatchKind::padded}) {
      const emulator::Recording recording;
      EXPECT_TRUE(agrees(problem, random_batch(kind, 23, shape.batch), {.resets = 0.2}));
      EXPECT_GT(std::ranges::count(recording.work(), "product", &emulator::Work::name), 2);
    }
  }
}

TEST(PortableKernels, TakeSeveralLaunchesForABatchThatOutgrowsTheDevice) {
  const emulator::Recording recording;
  EXPECT_TRUE(agrees(problem_of(kGrid), random_batch(BatchKind::packed, 4, 14)));
  EXPECT_GE(std::ranges::count(recording.work(), "recurra_grid_relu_backward", &emulator::Work::name), 2);
}

TEST(PortableKernels, StackLayersWithDropoutOverAnInputOfNoWidth) {
  Problem problem = problem_of(kBlock);
  problem.input = 0;
  problem.layers = 3;
  problem.dropout = 0.3;
  EXPECT_TRUE(agrees(problem, random_batch(BatchKind::padded, 4, 3)));
}

TEST(PortableKernels, PassACountThroughBothBareExchanges) {
  for (const char* strategy : {"block", "grid"}) {
    alignas(128) std::array<unsigned, kExchangeBytes / sizeof(unsigned)> memory{};
    memory.fill(1);
    launch_bare_exchange(kMi300, strategy, 9, memory.data(), nullptr);
    EXPECT_EQ(memory[0], 9) << strategy;
  }
}

}  // namespace
}  // namespace recurra::gpu
