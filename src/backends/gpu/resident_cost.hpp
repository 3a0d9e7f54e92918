// What a resident kernel takes of a multiprocessor, and how long its step is.
#pragma once

#include <vector>

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

// The recurrent product, then the projection if there is one.
std::vector<ProductTiling> products_of(const Tiling& tiling, const Problem& problem, Pass pass);

// Tiling::registers, if the movers give up theirs. Zero where they cannot, or where it gains nothing.
int shifted_registers(int warps);

// How many tiles of weights a warp can keep in registers beside all else, with no spill. Negative if all else is
// already too much. Tiling::register_tiles is not read.
int register_room(const Tiling& tiling, const Problem& problem, Pass pass);

LaunchShape launch_shape(const Tiling& tiling, const Problem& problem, Pass pass);

double step_cycles(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass);

}  // namespace recurra::gpu
