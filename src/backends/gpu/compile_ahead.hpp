// A program whose batches vary in size would stop to compile each tiling in turn. So once a kind of layer has been
// planned for three sizes, other cores compile the kernels of the sizes around, while the program goes on. That changes
// no plan.
#pragma once

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

// For each plan, with the kernels that it is about to load. Returns at once. The work stops when the calling thread
// ends, which then waits for the compilations under way.
void compile_ahead(const Runtime& runtime, const Task& task, std::span<const KernelSource> needed);

// What it compiles for this problem: the kernels of the nearest sizes first.
std::vector<KernelSource> kernels_around(const Problem& problem, const Hardware& hardware);

}  // namespace recurra::gpu
