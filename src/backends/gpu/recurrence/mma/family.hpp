// Resident kernels on NVIDIA's tensor cores, through mma.sync, for the block, cluster and grid strategies.
#pragma once

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/mma/tiling.hpp"

namespace recurra::gpu::mma {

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

}  // namespace recurra::gpu::mma
