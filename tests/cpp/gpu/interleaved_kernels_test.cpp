// The family with interleaved gates, on the emulator.
#include <gtest/gtest.h>

#include <cmath>

#include "gpu/every_option.hpp"
#include "gpu/helpers.hpp"
#include "gpu/layer_case.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;

struct FusedCase {
  Case layer;
  Index input;
};
std::ostream& operator<<(std::ostream& out, const FusedCase& shape) { return out << shape.layer; }

Problem problem_of(const FusedCase& shape) {
  Problem problem = gpu::problem_of(shape.layer);
  problem.input = shape.input;
  problem.backend = text("cluster:family=interleaved,pass=0,", shape.layer.backend);
  return problem;
}

class InterleavedKernels : public testing::TestWithParam<FusedCase> {};

TEST_P(InterleavedKernels, MeetTheErrorRuleWithEveryOption) {
  const Case& shape = GetParam().layer;
  expect_agreement_with_every_option(problem_of(GetParam()), shape.hidden < 100 ? 19 : 3, shape.batch);
}

constexpr std::array kCases = {
    FusedCase{{"a_narrow_input_and_a_ragged_team", "sequences=3,warps=3,fused=1", lstm, float32, 53, 0, 4}, 7},
    FusedCase{{"two_lots_of_a_gru", "sequences=10,warps=5,fused=1", gru, float32, 72, 0, 11}, 100},
    FusedCase{{"terms_from_a_gemm", "sequences=7,warps=4,fused=0", lstm, float32, 60, 0, 8}, 7},
    FusedCase{{"terms_of_an_odd_16_bit_width", "sequences=18,warps=2,fused=0", gru, bfloat16, 45, 0, 19}, 7},
    FusedCase{{"slabs_in_shared_memory", "sequences=8,warps=8,fused=1", lstm, float16, 320, 0, 8}, 40},
};
INSTANTIATE_TEST_SUITE_P(Emulated, InterleavedKernels, testing::ValuesIn(kCases), testing::PrintToStringParamName());

TEST(InterleavedKernels, CarryTheStateFromOneWindowToTheNext) {
  Problem problem = problem_of(kCases[2]);
  problem.training = false;
  problem.device_index = emulator::kSecondHopper;
  for (const BatchKind kind : {BatchKind::packed, BatchKind::padded})
    EXPECT_TRUE(test::agrees(problem, test::random_batch(kind, 23, 8), {.resets = 0.2}));
}

TEST(InterleavedKernels, RunOneWayLayersInOneLaunch) {
  for (const bool training : {false, true}) {
    Problem problem = problem_of(kCases[training ? 0 : 1]);
    problem.backend += ",layers=3";
    problem.direction = Direction::forward;
    problem.layers = 3;
    problem.training = training;
    const Batch batch = Batch::dense(13, 11);
    EXPECT_TRUE(contains(Plan(with_batch(problem, batch)).explain().at(0).reason, "3 layers at once"));
    expect_agreement_with_every_option(problem, batch.steps(), batch.size());
  }
}

void scale(test::Values& values, int power, std::size_t first = 0, std::size_t stride = 1) {
  for (std::size_t i = first; i < values.size(); i += stride) values[i] = std::ldexp(values[i], power);
}

// `adjust` changes the operands of three sequences, in a layer with no bias.
template <class Adjust>
void expect_forward_agreement(const FusedCase& shape, Adjust adjust) {
  Problem problem = problem_of(shape);
  problem.direction = Direction::forward;
  problem.bias = false;
  const Batch batch = Batch::dense(5, 3);
  test::Operands operands = test::random_operands(problem, batch);
  adjust(operands);
  const test::Report report = test::compare(problem, batch, operands);
  for (const test::TensorError& each : report.errors)
    EXPECT_TRUE(each.passes() || each.name.starts_with("d")) << shape << report;
}

TEST(InterleavedKernels, FollowAStateOfAnySize) {
  for (const int power : {-90, -30, -12}) {
    expect_forward_agreement(kCases[0], [&](test::Operands& operands) {
      for (test::Values* values : {&operands.x, &operands.h0, &operands.c0}) scale(*values, power);
    });
  }
  for (const int power : {3, 30, 100}) {
    for (const FusedCase& shape : {kCases[0], kCases[1]}) {
      expect_forward_agreement(shape, [&](test::Operands& operands) {
        scale(operands.h0, power);
        scale(operands.weights[0].recurrent, -power);
      });
    }
  }
  expect_forward_agreement(kCases[0], [](test::Operands& operands) { operands.h0.back() = -INFINITY; });
}

// A reset makes the state faint at once. If that is for the last three steps, the final state shows any error.
TEST(InterleavedKernels, FollowAStateThatJumpsInSize) {
  for (const FusedCase& shape : {kCases[0], kCases[1]}) {
    for (const Index first : {1, 2}) {
      expect_forward_agreement(shape, [&](test::Operands& operands) {
        operands.resets.assign(operands.x.size() / shape.input, 0);
        std::fill_n(operands.resets.begin() + first * 3, 3, 1);
        for (Index i = 0; i < 9 * shape.input; ++i) operands.x[first * 3 * shape.input + i] *= 0x1p-60;
      });
    }
  }
}

TEST(InterleavedKernels, KeepFeaturesOfVeryDifferentSizes) {
  for (const FusedCase& shape : {kCases[0], kCases[1]}) {
    expect_forward_agreement(shape, [&](test::Operands& operands) {
      for (const int feature : {2, 5}) {
        scale(operands.x, feature == 2 ? 60 : -60, feature, shape.input);
        scale(operands.weights[0].input, feature == 2 ? -60 : 60, feature, shape.input);
      }
    });
  }
}

TEST(InterleavedKernels, LetAnInfiniteWeightSaturateOnlyItsOwnGate) {
  for (const FusedCase& shape : {kCases[0], kCases[1]})
    expect_forward_agreement(shape, [](test::Operands& operands) { operands.weights[0].input[3] = INFINITY; });
}

}  // namespace
}  // namespace recurra::gpu
