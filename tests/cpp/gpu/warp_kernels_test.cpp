// The kernel for small layers, on the emulator.
#include <gtest/gtest.h>

#include <algorithm>

#include "gpu/every_option.hpp"
#include "gpu/helpers.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;
using test::agrees;
using test::random_batch;

struct Case {
  const char* name;
  const char* strategy;
  const char* settings;
  CellKind cell;
  DataType type;
  Index input;
  Index hidden;
  Index layers;
};

std::ostream& operator<<(std::ostream& out, const Case& shape) { return out << shape.name; }

Problem problem_of(const Case& shape, int device = emulator::kHopper) {
  return {.cell = shape.cell,
          .type = shape.type,
          .input = shape.input,
          .hidden = shape.hidden,
          .layers = shape.layers,
          .direction = shape.layers > 1 ? Direction::forward : Direction::both,
          .training = true,
          .device_kind = DeviceKind::gpu,
          .device_index = device,
          .backend = text(shape.strategy, ":family=warp,layers=", shape.layers, shape.settings)};
}

class WarpKernels : public testing::TestWithParam<Case> {};

TEST_P(WarpKernels, MeetTheErrorRuleWithEveryOption) {
  expect_agreement_with_every_option(problem_of(GetParam()), 37, 3);
}

constexpr std::array kCases = {
    Case{"lone_lstm", "block", "", lstm, float32, 8, 20, 1},
    Case{"lone_gru_with_a_wide_input", "block", ",pass=0,fused=1", gru, float16, 83, 37, 1},
    Case{"stack_of_an_odd_width", "block", "", lstm, float32, 1, 17, 3},
    Case{"stack_of_given_terms", "block", ",pass=0,fused=0", gru, bfloat16, 9, 12, 2},
    Case{"stack_of_one_gate", "block", ",rows=4", tanh, float64, 30, 10, 4},
    Case{"weights_in_shared_memory", "block", "", lstm, float64, 4, 80, 1},
    Case{"cluster_of_an_odd_width", "cluster", ",pass=0,fused=1", lstm, float32, 23, 17, 3},
    Case{"cluster_of_given_terms", "cluster", ",pass=0,fused=0", gru, float16, 9, 45, 2},
    Case{"cluster_of_one_gate", "cluster", "", relu, float64, 3, 10, 4},
};
INSTANTIATE_TEST_SUITE_P(Emulated, WarpKernels, testing::ValuesIn(kCases), testing::PrintToStringParamName());

TEST(WarpKernels, RunAWholeStackInOneLaunch) {
  Problem problem = problem_of(kCases[2]);
  problem.backend = "auto";
  problem.training = false;
  const emulator::Recording recording;
  EXPECT_TRUE(agrees(problem, Batch::dense(300, 2), {.cell_states = true}));
  ASSERT_EQ(recording.work().size(), 1);
  EXPECT_EQ(recording.work().front().name, "recurra_warp_lstm_forward");
}

TEST(WarpKernels, EndAtEveryPlaceInABurst) {
  for (const Case& shape : {kCases[2], kCases[6]}) {
    for (Index steps = 1; steps <= 19; ++steps) EXPECT_TRUE(agrees(problem_of(shape), Batch::dense(steps, 1)));
  }
}

// Bias sums move to float64 every 256 turns.
TEST(WarpKernels, SumTheBiasesGradientsOverLongSequences) {
  for (const Index steps : {253, 254, 255, 256, 600})
    EXPECT_TRUE(agrees(problem_of(kCases[0]), Batch::dense(steps, 1)));
}

TEST(WarpKernels, CarryAStacksStateFromOneWindowToTheNext) {
  for (const Case& shape : {kCases[3], kCases[7]}) {
    Problem problem = problem_of(shape, emulator::kSecondHopper);
    problem.training = false;
    for (const BatchKind kind : {BatchKind::dense, BatchKind::packed, BatchKind::padded}) {
      const emulator::Recording recording;
      EXPECT_TRUE(agrees(problem, random_batch(kind, 200, 5), {.resets = 0.2}));
      EXPECT_GT(std::ranges::count(recording.work(), "product", &emulator::Work::name), 1);
    }
  }
}

}  // namespace
}  // namespace recurra::gpu
