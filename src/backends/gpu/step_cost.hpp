// How long one step of the whole batch takes, in cycles of a multiprocessor's clock.
#pragma once

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

double resident_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass);

// For a problem that resident kernels could serve too.
double stepwise_cycles(const Problem& problem, const Hardware& hardware, Pass pass);

}  // namespace recurra::gpu
