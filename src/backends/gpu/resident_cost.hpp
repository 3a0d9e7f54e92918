// How long a resident kernel's step is.
#pragma once

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

// For the whole batch, in cycles of a multiprocessor's clock.
double step_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass);

}  // namespace recurra::gpu
