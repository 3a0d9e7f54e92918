// Problems for the planner, and the kernels that it plans for the benchmark.
#pragma once

#include <set>

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

// The card of nvidia_device(), with the clusters that it holds.
Hardware nvidia(int capability);

// In training, with TF32 on.
Problem layer(CellKind cell, DataType type, Index hidden, Index batch);

// Throws if the candidate is of another family.
template <class Tiled>
auto tiling_of(const Candidate& candidate) {
  return dynamic_cast<const Tiled&>(candidate).tiling;
}

// The candidate that the planner takes for the first layer. It keeps the planner alive.
std::shared_ptr<const Candidate> best(const Problem& problem, const Hardware& hardware, Pass pass = Pass::forward);

// Each pass of each GPU row in a file of the benchmark, by name. A packed row has no short sequences.
std::vector<std::pair<std::string, Problem>> rows_of(const char* name);

// Every kernel that the suite's GPU rows launch on this hardware.
std::set<KernelSource> suite_kernels(const Hardware& hardware);

}  // namespace recurra::gpu
