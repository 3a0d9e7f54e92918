// Turns the planner's choices into loaded kernels. One that does not compile, spills or cannot launch gives way to the
// next.
#pragma once

#include "backends/gpu/layer/loaded_stage.hpp"
#include "backends/gpu/planner.hpp"

namespace recurra::gpu {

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
