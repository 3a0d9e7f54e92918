// Estimates for the tilings of this family.
#pragma once

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/mma/tiling.hpp"

namespace recurra::gpu::mma {

// Of one step of so many tiles of sequences, over all planes.
double step_cycles(const Tiling& tiling, const Task& task, Index tiles);

// Of a wavefront's whole pass, and the steps in a window that make it shortest.
double wavefront_cycles(const Task& task, double step, int layers, Index window);
Index best_window(const Task& task, double step, int layers);

}  // namespace recurra::gpu::mma
