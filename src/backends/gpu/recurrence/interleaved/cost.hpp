// The estimate for a tiling of this family.
#pragma once

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/interleaved/tiling.hpp"

namespace recurra::gpu::interleaved {

double pass_cycles(const Tiling& tiling, const Task& task);

}  // namespace recurra::gpu::interleaved
