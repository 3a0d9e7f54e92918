// What a resident kernel takes of a device: registers, shared memory and multiprocessors.
#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

// A multiprocessor has four quarters, each with its own warps, registers and tensor core.
constexpr int kQuarters = 4;

// The recurrent product, then the projection if there is one.
std::vector<ProductTiling> products_of(const Tiling& tiling, const Problem& problem, Pass pass);

// What the compiler must give each thread of a kernel, if the movers are to hand theirs over.
int registers_at_launch(int warps);

// Fills in the fields from Tiling::stages on. Nothing if a multiprocessor cannot hold the block.
std::optional<Tiling> place_weights(Tiling tiling, const Problem& problem, const Hardware& hardware, Pass pass);

bool streams_weights(const Tiling& tiling, const Problem& problem, Pass pass);

// Over all directions, at one block a multiprocessor. Zero if the device cannot run the tiling's teams.
int teams_at_once(const Tiling& tiling, const Problem& problem, const Hardware& hardware);

// For a grid, of its first launch.
LaunchShape launch_shape(const Tiling& tiling, const Problem& problem, const Hardware& hardware, Pass pass);

}  // namespace recurra::gpu
