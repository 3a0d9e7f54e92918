// What a resident kernel takes of a device: registers, shared memory and multiprocessors.
#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/mma/tiling.hpp"

namespace recurra::gpu::mma {

// The recurrent product, then the projection if there is one.
std::vector<ProductTiling> products_of(const Tiling& tiling, const Task& task);

// What the compiler must give each thread of a kernel, if the producers are to hand theirs over.
int registers_at_launch(int warps);

// Fills in the fields from Tiling::stages on. Nothing if an SM cannot hold the block.
std::optional<Tiling> place_weights(Tiling tiling, const Task& task);

bool streams_weights(const Tiling& tiling, const Task& task);

// Over all directions, at one block an SM. Zero if the device cannot run the tiling's teams.
int teams_at_once(const Tiling& tiling, const Task& task);

// For a grid, of its first launch.
LaunchShape launch_shape(const Tiling& tiling, const Task& task);

}  // namespace recurra::gpu::mma
