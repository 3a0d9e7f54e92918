// Inference of one step on a few sequences, in one launch for each layer. It counts as the stepwise strategy.
#pragma once

#include "backends/gpu/recurrence/family.hpp"

namespace recurra::gpu::single_step {

Candidates candidates(const Task& task);

}  // namespace recurra::gpu::single_step
