// The family for large batches, on the emulator.
#include <gtest/gtest.h>

#include "gpu/every_option.hpp"
#include "gpu/layer_case.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;

class WideKernels : public testing::TestWithParam<Case> {};

TEST_P(WideKernels, MeetTheErrorRuleWithEveryOption) {
  expect_agreement_with_every_option(problem_of(GetParam()), 4, GetParam().batch);
}

constexpr std::array kCases = {
    Case{"two_groups_of_warps", "grid:family=wide,sequences=128,units=24,splits=2", lstm, float16, 70, 0, 75},
    Case{"two_tiles_and_an_odd_width", "grid:family=wide,sequences=64,units=16,splits=3", gru, float32, 43, 0, 67},
    Case{"no_split", "grid:family=wide,sequences=64,units=32,splits=1", tanh, bfloat16, 72, 0, 9},
    Case{"streamed_weights", "grid:family=wide,sequences=64,units=40,splits=4", lstm, float32, 324, 0, 3},
};
INSTANTIATE_TEST_SUITE_P(Emulated, WideKernels, testing::ValuesIn(kCases), testing::PrintToStringParamName());

TEST(WideKernels, CarryTheStateFromOneWindowToTheNext) {
  Problem problem = problem_of(kCases[0]);
  problem.training = false;
  problem.device_index = emulator::kSecondHopper;
  for (const BatchKind kind : {BatchKind::packed, BatchKind::padded})
    EXPECT_TRUE(test::agrees(problem, test::random_batch(kind, 9, 6), {.resets = 0.2}));
}

}  // namespace
}  // namespace recurra::gpu
