#pragma once

#include "gpu/emulator/emulator.hpp"
#include "stack/plan.hpp"
#include "support/differential.hpp"

namespace recurra::gpu {

// Runs an emulated layer on a dense batch of so many steps, then with every other layout and option.
inline void expect_agreement_with_every_option(Problem problem, Index steps, Index batch) {
  using test::agrees;
  using test::random_batch;
  EXPECT_TRUE(agrees(problem, Batch::dense(steps, batch)));
  // A kernel that did not compile would have given way to another.
  for (const Plan::Choice& choice : Plan(with_batch(problem, Batch::dense(steps, batch))).explain())
    EXPECT_TRUE(choice.reason.ends_with("as asked")) << choice.reason;

  emulator::set_seed(1);
  if (problem.cell == CellKind::lstm) problem.cell_clip = 0.75;
  EXPECT_TRUE(agrees(problem, random_batch(BatchKind::padded, 5, batch),
                     {.resets = 0.3, .cell_states = true, .misaligned = true}));

  emulator::set_seed(2);
  problem.direction = Direction::reverse;
  problem.bias = false;
  EXPECT_TRUE(agrees(problem, random_batch(BatchKind::packed, 7, batch),
                     {.resets = 0.2, .initial_state = false, .output_gradient = false}));
}

}  // namespace recurra::gpu
