// The whole stack in float64, one sequence and one step at a time. It shares no arithmetic with the engine.
#pragma once

#include "support/operands.hpp"

namespace recurra::test {

// Makes the reference err as a plain implementation in a narrower type would.
struct Inexact {
  int stored_bits = 53;   // of every tensor that passes between operations
  int operand_bits = 53;  // of the operands of products
  // Within this distance of a kink (ReLU's, or cell_clip's), the derivative is taken from the wrong side.
  double kink_margin = 0;
};

// Every result that the problem has; gradients only if it is for training.
Results reference(const Problem& problem, const Batch& batch, const Operands& operands, const Inexact& inexact = {});

}  // namespace recurra::test
