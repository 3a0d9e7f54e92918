// Resident kernels that ask of a GPU only a block's barrier, for the block and grid strategies.
#pragma once

#include "backends/gpu/recurrence/family.hpp"
#include "backends/gpu/recurrence/portable/tiling.hpp"

namespace recurra::gpu::portable {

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

// The recurrent product, then the projection if there is one.
std::vector<ProductTiling> products_of(const Tiling& tiling, const Task& task);

// For a grid, of its first launch.
LaunchShape launch_shape(const Tiling& tiling, const Task& task);

}  // namespace recurra::gpu::portable
