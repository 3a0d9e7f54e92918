// What a layout of the kernel for small layers takes of an SM: registers and time.
#pragma once

#include <optional>

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/warp/tiling.hpp"

namespace recurra::gpu::warp {

// Fills in the fields from Tiling::burst on. Nothing if an SM cannot hold the block.
std::optional<Layout> place_weights(Layout layout, const Task& task);

// As Offer::cycles.
double pass_cycles(const Layout& layout, const Task& task);

}  // namespace recurra::gpu::warp
