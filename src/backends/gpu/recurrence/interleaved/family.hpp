// The forward pass of a gated cell in a cluster, with the gates interleaved, and where it pays the input product
// inside.
#pragma once

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/interleaved/tiling.hpp"

namespace recurra::gpu::interleaved {

class TiledCandidate final : public Candidate {
 public:
  TiledCandidate(const Task& task, const Offer& offer, const Tiling& tiling) : Candidate(task, offer), tiling(tiling) {}

  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::string settings() const override;
  [[nodiscard]] std::vector<KernelSource> sources() const override;
  [[nodiscard]] std::unique_ptr<RecurrenceKernel> load(Runtime& runtime) const override;

  const Tiling tiling;
};

Candidates candidates(const Task& task);

}  // namespace recurra::gpu::interleaved
