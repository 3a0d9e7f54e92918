// The family for large batches, on the emulator.
#include <gtest/gtest.h>

#include "gpu/every_option.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;

struct Case {
  const char* name;
  const char* tiling;
  CellKind cell;
  DataType type;
  Index hidden;
  Index batch;
};

std::ostream& operator<<(std::ostream& out, const Case& shape) { return out << shape.name; }

Problem problem_of(const Case& shape) {
  return {.cell = shape.cell,
          .type = shape.type,
          .input = 7,
          .hidden = shape.hidden,
          .direction = Direction::both,
          .training = true,
          .tf32 = true,
          .device_kind = DeviceKind::gpu,
          .backend = text("grid:family=wide,", shape.tiling)};
}

class WideKernels : public testing::TestWithParam<Case> {};

TEST_P(WideKernels, MeetTheErrorRuleWithEveryOption) {
  expect_agreement_with_every_option(problem_of(GetParam()), 4, GetParam().batch);
}

constexpr std::array kCases = {
    Case{"two_groups_of_warps", "sequences=128,units=24,splits=2", lstm, float16, 70, 75},
    Case{"two_tiles_and_an_odd_width", "sequences=64,units=16,splits=3", gru, float32, 43, 67},
    Case{"no_split", "sequences=64,units=32,splits=1", tanh, bfloat16, 72, 9},
    Case{"streamed_weights", "sequences=64,units=40,splits=4", lstm, float32, 324, 3},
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
