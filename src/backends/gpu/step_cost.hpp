// How long a step of the whole batch takes, and a layer, in cycles of a multiprocessor's clock.
#pragma once

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

double resident_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass);

// For a problem that resident kernels could serve too.
double stepwise_cycles(const Problem& problem, const Hardware& hardware, Pass pass);

// For all steps of one layer's forward recurrence, with its launches; in a wavefront, for each layer's share.
double layer_cycles(const Choice& choice, const Problem& problem);

// The steps in a wavefront's window that make it shortest.
Index best_window(const Choice& choice, const Problem& problem);

}  // namespace recurra::gpu
