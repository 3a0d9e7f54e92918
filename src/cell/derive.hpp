#pragma once

#include "cell/program.hpp"

namespace recurra::cell {

// What forward keeps of each step: the states that enter it, and the products, so that backward repeats only the
// arithmetic of single units. A product that is merely added to something, or joined to others, is kept as the result.
std::vector<Value> saved_values(const Program& forward);

// Where a leaf's gradient is among the results of backward. That of a parameter is still to be summed over sequences.
// That of a matrix is the sum of transpose(left) * result over all rows, and over its entries in the list.
struct Gradient {
  Index leaf;
  Index result;
  Index left = -1;
};

// Runs over the steps in the other order. Its leaves are, in turn: forward's own, of which the states are not read; the
// saved values; the gradient of each of forward's results; and states that start from zeros.
struct Derivative {
  Program program;
  std::vector<Gradient> gradients;  // none for a leaf that no gradient reaches
};

// `seeded` says which results have a gradient, and `wanted` which leaves are to get one.
Derivative derive(const Program& forward, const std::vector<bool>& seeded, const std::vector<bool>& wanted);

}  // namespace recurra::cell
