// Turns the planner's choices into loaded kernels. One that does not compile, spills or cannot launch gives way to the
// next.
#pragma once

#include "backends/backend.hpp"
#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

struct LoadedPass {
  Offer offer;
  Stage::Explanation explanation;
  std::shared_ptr<const RecurrenceKernel> kernel;  // null for backward in inference
};

struct LoadedStage {
  LoadedPass forward, backward, inner_backward;  // as in a PlannedStage
};

class Loader {
 public:
  Loader(Runtime& runtime, const Problem& problem);

  [[nodiscard]] const LoadedStage& stage(Index first_layer) const { return stages_.at(first_layer); }

 private:
  // False if a candidate was refused on the way.
  bool load(const std::vector<PlannedStage>& planned);

  Runtime& runtime_;
  Planner planner_;
  std::map<Index, LoadedStage> stages_;
};

}  // namespace recurra::gpu
