// The last resort, which serves any layer: a GEMM and a cell kernel for each step.
#pragma once

#include "backends/gpu/recurrence/family.hpp"

namespace recurra::gpu::stepwise {

class SteppedCandidate final : public Candidate {
 public:
  SteppedCandidate(const Task& task, const Offer& offer, bool joined, int parts)
      : Candidate(task, offer), joined(joined), parts(parts) {}

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::vector<KernelSource> sources() const override;
  [[nodiscard]] std::unique_ptr<RecurrenceKernel> load(Runtime& runtime) const override;

  const bool joined;  // the weights are copied side by side, aligned, for one batched GEMM
  const int parts;    // of backward's split-K
};

Candidates candidates(const Task& task);

}  // namespace recurra::gpu::stepwise
