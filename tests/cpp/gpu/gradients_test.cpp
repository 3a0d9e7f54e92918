// The GEMMs and the sums that follow a backward recurrence, on the emulator.
#include <gtest/gtest.h>

#include <algorithm>

#include "gpu/emulator/emulator.hpp"
#include "gpu/layer_case.hpp"
#include "support/differential.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;
using test::agrees;

constexpr Case kLstm = {"", "block:sequences=1,warps=1", lstm, float32, 18, 0, 0};
constexpr Case kGru = {"", "stepwise", gru, bfloat16, 19, 0, 0};
constexpr Case kProjected = {"", "stepwise", lstm, float64, 21, 9, 0};

struct Launches {
  Index gemms = 0;
  Index sums = 0;
};

// Checks the results, and counts the launches after the last recurrence.
Launches launches_of(const Problem& problem, const Batch& batch, const test::Options& options = {}) {
  const emulator::Recording recording;
  EXPECT_TRUE(agrees(problem, batch, options));
  Launches launches;
  for (const emulator::Work& work : recording.work()) {
    if (work.name.ends_with("_backward")) launches = {};
    launches.gemms += work.name == "product" ? 1 : 0;
    launches.sums += work.name == "recurra_add_parts" ? 1 : 0;
  }
  return launches;
}

// The number of rows is prime, so that some are left over from the runs.
TEST(Gradients, AddTheRunsOfAllSmallMatricesInOneLaunch) {
  for (const Case& shape : {kLstm, kGru}) EXPECT_EQ(launches_of(problem_of(shape), Batch::dense(1031, 1)).sums, 1);
}

TEST(Gradients, OfATinyLayerNeedNoGemm) {
  for (const Case& shape : {kLstm, kGru, kProjected}) {
    for (const bool given : {false, true}) {
      const Launches launches = launches_of(problem_of(shape), Batch::dense(8, 4), {.initial_state = given});
      EXPECT_EQ(launches.gemms, 0);
      EXPECT_EQ(launches.sums, 1);
    }
  }
}

TEST(Gradients, NeedNoGemmForAFewRowsBesideTheRuns) {
  Problem problem = problem_of(kLstm);
  problem.direction = Direction::forward;
  EXPECT_EQ(launches_of(problem, Batch::dense(347, 3), {.input_gradients = false}).gemms, 2);
}

TEST(Gradients, PadNarrowRowsOnlyIn16Bits) {
  for (const Case& shape : {kLstm, kGru}) {
    const emulator::Recording recording;
    EXPECT_TRUE(agrees(problem_of(shape), Batch::dense(67, 5)));
    EXPECT_EQ(std::ranges::count(recording.work(), "recurra_copy_rows", &emulator::Work::name) > 0,
              shape.type == bfloat16);
  }
}

TEST(Gradients, TakeALargeBatchOfInitialStatesInAGemm) {
  Problem problem = problem_of(kGru);
  problem.direction = Direction::forward;
  for (const Index steps : {1, 2, 3}) {
    const auto gemms = [&](bool given) {
      return launches_of(problem, Batch::dense(steps, 263), {.initial_state = given}).gemms;
    };
    EXPECT_EQ(gemms(true), gemms(false) + 2);
  }
}

TEST(Gradients, OfAStackMayBeMoreThanOneLaunchTakes) {
  Problem problem = problem_of(kProjected);
  problem.backend = "stepwise:layers=4";
  problem.direction = Direction::forward;
  problem.layers = 4;
  EXPECT_EQ(launches_of(problem, Batch::dense(5, 3)).sums, 2);
}

// 1043 rows make four runs and a tail, or two of each direction and a tail.
TEST(Gradients, OfBothDirectionsInputWeightsShareAGemm) {
  for (const DataType type : {float32, float16}) {
    Problem problem = problem_of(kLstm);
    problem.type = type;
    problem.input = 8;
    const test::Options options = {.input_gradients = false, .weight_gradients = {.input = true}};
    EXPECT_EQ(launches_of(problem, Batch::dense(149, 7), options).gemms, 1);
    EXPECT_EQ(launches_of(problem, Batch::dense(75, 7), options).gemms, 1);
  }
}

TEST(Gradients, OfBothDirectionsRecurrentWeightsShareAGemmWhereTheRowsHoldH) {
  const test::Options options = {.resets = 0.1, .input_gradients = false, .weight_gradients = {.recurrent = true}};
  Problem aligned = problem_of(kGru);
  aligned.hidden = 24;
  for (const Index steps : {75, 149}) {
    EXPECT_EQ(launches_of(problem_of(kLstm), Batch::dense(steps, 7), options).gemms, 1);
    EXPECT_EQ(launches_of(aligned, Batch::dense(steps, 7), options).gemms, 2);
  }
}

// The wider input is padded, too.
TEST(Gradients, OfTheInputTakeOneGemmForBothDirections) {
  for (const Index input : {40, 67}) {
    for (const DataType type : {float32, bfloat16}) {
      Problem problem = problem_of({"", "stepwise", lstm, type, 42, 0, 0});
      problem.input = input;
      problem.tf32 = true;
      const test::Options options = {.weight_gradients = {}};
      EXPECT_EQ(launches_of(problem, Batch::dense(7, 43), options).gemms, 1);
      // Here h lies between the directions' gates.
      EXPECT_EQ(launches_of(problem, test::random_batch(BatchKind::padded, 7, 43), options).gemms, 2);
    }
  }
}

TEST(Gradients, KeepTheirSumsShortInFullPrecision) {
  Problem problem = problem_of(kLstm);
  problem.tf32 = false;
  EXPECT_EQ(launches_of(problem, Batch::dense(149, 7), {.initial_state = false, .input_gradients = false}).gemms, 4);
}

TEST(Gradients, LetLargePartsTakeTurnsInTheWorkspace) {
  Problem problem = problem_of(kLstm);
  problem.input = 4000;
  problem.tf32 = false;
  EXPECT_GT(launches_of(problem, Batch::dense(103, 5)).sums, 1);
}

TEST(Gradients, OfALargeMatrixMayEndInAFewRows) {
  Problem problem = problem_of(kGru);
  problem.direction = Direction::forward;
  problem.input = 4600;
  const test::Options options = {.input_gradients = false, .weight_gradients = {.input = true}};
  EXPECT_EQ(launches_of(problem, Batch::dense(5, 3), options).gemms, 0);
  EXPECT_EQ(launches_of(problem, Batch::dense(103, 5), options).gemms, 1);
}

TEST(Gradients, PadRowsOfAnOddWidthForTheLibraryInPieces) {
  for (const int device : {emulator::kHopper, emulator::kSecondHopper}) {
    for (const Case& shape :
         {Case{"", "stepwise", gru, bfloat16, 51, 0, 0}, Case{"", "stepwise", lstm, float32, 53, 49, 0}}) {
      Problem problem = problem_of(shape, device);
      problem.input = 59;
      const emulator::Recording recording;
      EXPECT_TRUE(agrees(problem, Batch::dense(7, 79)));
      EXPECT_GE(std::ranges::count(recording.work(), "recurra_copy_rows", &emulator::Work::name), 12);
    }
  }
}

}  // namespace
}  // namespace recurra::gpu
