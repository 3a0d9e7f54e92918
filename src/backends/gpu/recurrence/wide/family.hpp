// The family for large batches: a grid that multiplies as a GEMM does, with Hopper's instructions.
#pragma once

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/wide/tiling.hpp"

namespace recurra::gpu::wide {

Candidates candidates(const Task& task);

class WideCandidate final : public Candidate {
 public:
  WideCandidate(const Task& task, const Offer& offer, const Tiling& tiling) : Candidate(task, offer), tiling(tiling) {}

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string settings() const override;
  [[nodiscard]] std::vector<KernelSource> sources() const override;
  [[nodiscard]] std::unique_ptr<RecurrenceKernel> load(Runtime& runtime) const override;

  const Tiling tiling;
};

}  // namespace recurra::gpu::wide
