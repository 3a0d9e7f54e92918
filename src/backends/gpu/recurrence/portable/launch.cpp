// The host's side of the portable kernels, which read the weights where they lie.
#include "backends/gpu/recurrence/portable/family.hpp"
#include "backends/gpu/recurrence/teams.hpp"

namespace recurra::gpu::portable {
namespace {

class Launcher final : public BothPasses<Launcher> {
 public:
  Launcher(Runtime& runtime, const KernelSource& source, const Tiling& tiling, const Task& task)
      : teams_(runtime, source, launch_shape(tiling, task), tiling.blocks(),
               divide_up(task.problem.batch, tiling.sequences)),
        bias_parts_(teams_.tiles() * tiling.sequences_a_round()) {
    if (tiling.blocks() == 1) return;
    for (const ProductTiling& product : products_of(tiling, task)) teams_.add_ring(Index{product.ring_words()} * 8);
  }

  [[nodiscard]] Index scratch_bytes() const override { return teams_.ring_bytes(); }
  [[nodiscard]] Index bias_parts() const override { return bias_parts_; }

  template <class Arguments>
  void launch(const Arguments& recurrence, std::span<const Weights> weights, void* scratch, void* stream) const {
    ResidentArguments<Arguments> arguments = {recurrence, {}, {}};
    for (std::size_t plane = 0; plane < weights.size(); ++plane) {
      arguments.recurrent[plane].tiles = const_cast<void*>(weights[plane].recurrent);
      arguments.projection[plane].tiles = const_cast<void*>(weights[plane].projection);
    }
    teams_.launch(arguments, scratch, stream);
  }

 private:
  Teams teams_;
  Index bias_parts_;
};

}  // namespace

std::unique_ptr<RecurrenceKernel> TiledCandidate::load(Runtime& runtime) const {
  return std::make_unique<Launcher>(runtime, sources().front(), tiling, task);
}

}  // namespace recurra::gpu::portable
