// Chooses the kernels of a stack. It asks each family for candidates, and takes the cheapest. It depends on nothing but
// the problem and the hardware, so it is tested without a GPU.
#pragma once

#include <map>
#include <typeindex>

#include "backends/gpu/recurrence/family.hpp"

namespace recurra::gpu {

// The candidates for a run of layers. Backward takes them all at once too, or else one at a time.
struct PlannedStage {
  Index first_layer = 0;
  std::shared_ptr<const Candidate> forward;
  std::shared_ptr<const Candidate> backward;        // when training
  std::shared_ptr<const Candidate> inner_backward;  // for each layer above the first, if `backward` takes only that
};

// The Problem::backend that asks for it.
std::string request_for(const Candidate& candidate);

// Each once, though many layers may share it.
std::vector<const Candidate*> candidates_of(const std::vector<PlannedStage>& stages);

// Every kernel that the stages launch, those of the recurrences first.
std::vector<KernelSource> sources_of(const std::vector<PlannedStage>& stages);

class Planner {
 public:
  Planner(Problem problem, Hardware hardware);
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;

  // For the layers from this one on, the cheapest first.
  [[nodiscard]] const Candidates& candidates(Pass pass, Index layer) const;

  // The cheapest way through all layers. Throws if Problem::backend, or refusals, leave none.
  [[nodiscard]] std::vector<PlannedStage> stages() const;

  // Drops a candidate that turned out not to run, with those that would most likely fail in the same way.
  void refuse(const Candidate& refused, const std::string& cause);

  // What the candidate does, and why it was chosen.
  [[nodiscard]] std::string explain(const Candidate& candidate) const;

 private:
  [[nodiscard]] PlannedStage cheapest(Index first_layer, int layers) const;

  Problem problem_;
  Hardware hardware_;
  Request request_;
  std::map<std::pair<Pass, Index>, Candidates> candidates_;       // by pass and width of the input
  std::map<std::pair<std::type_index, Strategy>, int> refusals_;  // by family and strategy
  std::string first_refusal_;
};

}  // namespace recurra::gpu
