// Small layers, or stacks of them, in one launch on a few warps for each sequence.
#pragma once

#include "backends/gpu/recurrence/family.hpp"

namespace recurra::gpu::warp {

Candidates candidates(const Task& task);

}  // namespace recurra::gpu::warp
