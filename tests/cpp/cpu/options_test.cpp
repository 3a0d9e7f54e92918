#include <random>

#include "cpu/instruction_sets.hpp"
#include "stack/plan.hpp"

namespace recurra::test {
namespace {

using CpuOptions = OnEachInstructionSet;
INSTANTIATE_TEST_SUITE_P(, CpuOptions, CpuOptions::all(), CpuOptions::name);

TEST_P(CpuOptions, EveryCellTypeAndBatchKindAgrees) {
  for (const CellKind cell : kCells) {
    for (const DataType type : kTypes) {
      for (const BatchKind kind : kBatchKinds) {
        const Problem problem = {
            .cell = cell, .type = type, .input = 5, .hidden = 19, .layers = 2, .direction = Direction::both};
        EXPECT_TRUE(agrees(trained(problem), random_batch(kind, 9, 7), {.resets = 0.2, .cell_states = true}));
      }
    }
  }
}

TEST_P(CpuOptions, ShortCallsAgreeWithTheWeightsReadInPlace) {
  for (const CellKind cell : kCells) {
    for (const DataType type : kTypes) {
      const Problem problem = {.cell = cell,
                               .type = type,
                               .input = 2100,
                               .hidden = 37,
                               .projection = cell == CellKind::lstm ? 21 : 0,
                               .layers = 2};
      EXPECT_TRUE(agrees(trained(problem), Batch::dense(2, 1), {.misaligned = true}));
      EXPECT_TRUE(agrees(trained(problem), Batch::dense(1, 2)));
    }
  }
}

TEST_P(CpuOptions, EveryTileShapeAgrees) {
  for (Index batch = 1; batch <= 13; ++batch) {
    for (Index hidden = 1; hidden < 150; hidden += hidden < 20 ? 2 : 13) {
      EXPECT_TRUE(agrees(trained({.cell = CellKind::tanh, .input = batch, .hidden = hidden}),
                         Batch::dense(divide_up(40, batch), batch)));
    }
  }
}

// Widths around whole blocks and past one run of terms; steps around whole chunks.
TEST_P(CpuOptions, ASequenceAloneAgreesAtAnyWidthAndLength) {
  for (const CellKind cell : kCells) {
    for (const auto& [hidden, steps] :
         {std::pair<Index, Index>{1, 97}, {16, 96}, {18, 49}, {33, 48}, {64, 47}, {81, 18}, {113, 17}, {340, 17}}) {
      const DataType type = hidden == 33 ? DataType::float64 : (hidden == 18 ? DataType::bfloat16 : DataType::float32);
      Problem problem = {.cell = cell, .type = type, .input = 3, .hidden = hidden, .direction = Direction::both};
      problem.cell_clip = cell == CellKind::lstm && hidden == 81 ? 0.25 : problem.cell_clip;
      const std::vector<Index> lengths = {hidden == 16 ? 0 : steps};
      EXPECT_TRUE(agrees(trained(problem), Batch::dense(steps, 1), {.cell_states = true}));
      EXPECT_TRUE(agrees(problem, Batch::padded(steps + 2, lengths), {.cell_states = true}));
    }
  }
}

TEST_P(CpuOptions, LongAndWideBatchesAgreeAcrossChunksAndGroups) {
  for (const BatchKind kind : kBatchKinds) {
    for (const CellKind cell : {CellKind::lstm, CellKind::gru}) {
      const Problem problem = trained({.cell = cell, .input = 3, .hidden = 9, .direction = Direction::both});
      EXPECT_TRUE(agrees(problem, random_batch(kind, 601, 3), {.resets = 0.05}));
      EXPECT_TRUE(agrees(problem, random_batch(kind, 6, 301), {.resets = 0.2}));
    }
  }
}

TEST_P(CpuOptions, ABatchOfEmptySequencesPassesItsStateThrough) {
  const std::vector<Index> lengths(130, 0);
  EXPECT_TRUE(agrees(trained({.input = 3, .hidden = 9, .direction = Direction::both}), Batch::padded(4, lengths),
                     {.resets = 0.5, .cell_states = true}));
}

TEST_P(CpuOptions, RandomCombinationsAgree) {
  for (std::uint64_t seed = 1; seed <= 300; ++seed) {
    std::mt19937_64 random(seed);
    const auto below = [&](Index limit) { return static_cast<Index>(random() % limit); };
    const auto often = [&] { return below(4) > 0; };

    Problem problem = trained({.cell = often() ? kCells.begin()[below(4)] : CellKind::lstm,
                               .type = kTypes.begin()[below(4)],
                               .input = often() ? below(40) : below(2),
                               .hidden = 2 + below(45),
                               .layers = 1 + below(3),
                               .direction = static_cast<Direction>(below(3)),
                               .bias = often(),
                               .dropout = often() ? 0 : 0.3,
                               .threads = often() ? 1 : 3});
    problem.training = often();
    if (problem.cell == CellKind::lstm) {
      problem.projection = below(2) * below(problem.hidden);
      problem.cell_clip = often() ? problem.cell_clip : 0.25;
    }
    const Options options = {.seed = seed,
                             .resets = often() ? 0 : 0.3,
                             .initial_state = often(),
                             .final_state = often(),
                             .cell_states = often(),
                             .output_gradient = often(),
                             .input_gradients = often(),
                             .weight_gradients = {often(), often(), often(), often(), often()},
                             .misaligned = often()};
    const Index steps = 1 + below(12);
    const Index size = 1 + below(9);
    EXPECT_TRUE(agrees(problem, random_batch(kBatchKinds.begin()[below(3)], steps, size, seed), options))
        << "seed " << seed;
  }
}

TEST_P(CpuOptions, AnyFewRowsAgreeWithSomeOrAllWeightsReadInPlace) {
  for (Index rows = 1; rows <= 8; ++rows) {
    const DataType type = rows % 3 == 0 ? DataType::float16 : DataType::float32;
    for (const Index hidden : {21, 270}) {
      const Problem problem =
          trained({.cell = CellKind::gru, .type = type, .input = 523, .hidden = hidden, .threads = 2});
      const Batch batch = rows % 2 == 0 && hidden == 21 ? Batch::dense(rows, 1) : Batch::dense(1, rows);
      EXPECT_TRUE(agrees(problem, batch));
    }
  }
}

TEST_P(CpuOptions, OneStepOfOneSequencePacksNothingInEitherPass) {
  const Problem problem = with_batch(trained({.input = 512, .hidden = 512}), Batch::dense(1, 1));
  const Plan plan(problem);
  for (const Plan::Choice& choice : plan.explain()) {
    EXPECT_TRUE(choice.reason.starts_with("weights read in place")) << choice.reason;
    EXPECT_LT(plan.workspace_bytes(choice.pass), 1 << 20);
  }
}

}  // namespace
}  // namespace recurra::test
