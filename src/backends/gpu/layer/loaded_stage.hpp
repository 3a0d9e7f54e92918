// The recurrences of a stage, ready for its passes.
#pragma once

#include "backends/backend.hpp"
#include "backends/gpu/recurrence/family.hpp"

namespace recurra::gpu {

struct LoadedPass {
  Offer offer;
  Stage::Explanation explanation;
  std::shared_ptr<const RecurrenceKernel> kernel;  // null for backward in inference
};

struct LoadedStage {
  LoadedPass forward, backward, inner_backward;  // as in a PlannedStage
};

}  // namespace recurra::gpu
