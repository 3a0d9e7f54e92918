// Runs a plan on host memory and holds its results to the error rule:
//
//   EXPECT_TRUE(agrees({.cell = CellKind::gru, .input = 5, .hidden = 33, .training = true},
//                      random_batch(BatchKind::padded, 7, 3), {.resets = 0.2}));
//
// Error is |result - reference| / |reference|. It may reach the larger of the type's floor and twice the error of an
// incumbent, for which the reference stands in by rounding as a plain implementation would.
#pragma once

#include <gtest/gtest.h>

#include "support/operands.hpp"

namespace recurra::test {

struct TensorError {
  std::string name;
  double error = 0;
  double bound = 0;

  [[nodiscard]] bool passes() const { return error <= bound; }
};

struct Report {
  std::vector<TensorError> errors;  // of every result that was asked for
  std::vector<std::string> faults;  // stray writes, and padding that is not zero

  [[nodiscard]] bool passes() const;
};
std::ostream& operator<<(std::ostream& out, const Report& report);

double error_floor(const Problem& problem);

// In all of these, the problem's fields about the batch are taken from `batch`.
Report judge(const Problem& problem, const Batch& batch, const Operands& operands, const Results& results);
Report compare(const Problem& problem, const Batch& batch, const Operands& operands, const Options& options = {});
// On random operands.
testing::AssertionResult agrees(const Problem& problem, const Batch& batch, const Options& options = {});

}  // namespace recurra::test
