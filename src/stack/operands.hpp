// Checks of a call's operands against its problem. They allocate only to report a failure.
#pragma once

#include "core/problem.hpp"
#include "core/tensors.hpp"

namespace recurra {

void check(const Problem& problem, std::span<const Weights> weights);
void check(const Problem& problem, const Inputs& inputs);  // but for the weights
void check(const Problem& problem, const Outputs& outputs);
void check(const Problem& problem, const Gradients& gradients);

// For a workspace or a reserve, of which the plan needs `bytes`.
void check_region(const char* name, const void* memory, Index bytes);

}  // namespace recurra
