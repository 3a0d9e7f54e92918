#include "backends/gpu/recurrence/teams.hpp"
#include "backends/gpu/recurrence/wide/family.hpp"

namespace recurra::gpu::wide {
namespace {

class Launcher final : public BothPasses<Launcher> {
 public:
  Launcher(Runtime& runtime, const WideCandidate& candidate, const std::vector<KernelSource>& sources)
      : teams_(runtime, sources.front(), shape_of(candidate), candidate.tiling.blocks(),
               divide_up(candidate.task.problem.batch, candidate.tiling.sequences())),
        pack_(load_kernel(runtime, sources.back())),
        bias_parts_(teams_.tiles() * candidate.tiling.sequences() / 2) {
    const Tiling& tiling = candidate.tiling;
    const int planes = candidate.task.problem.directions();
    const Index bytes = Index{tiling.blocks()} * tiling.chunks() * tiling.weight_bytes();
    if (tiling.groups > 1) teams_.require_registers(sources.front());
    teams_.add_ring(tiling.ring_bytes() / 2);
    pack_shape_ = elementwise_shape(bytes / 16, planes);
    packed_ = Region(arena_, planes, 1, bytes / 4, DataType::float32);
    rings_ = arena_.take(teams_.ring_bytes());
  }

  [[nodiscard]] Index scratch_bytes() const override { return arena_.size(); }
  [[nodiscard]] Index bias_parts() const override { return bias_parts_; }

  template <class Arguments>
  void launch(const Arguments& recurrence, std::span<const Weights> weights, void* scratch, void* stream) const {
    ResidentArguments<Arguments> arguments = {recurrence, {}, {}};
    PackArguments packing = {};
    for (int plane = 0; plane < std::ssize(weights); ++plane) {
      packing.weights[plane] = weights[plane].recurrent;
      packing.packed[plane].tiles = arguments.recurrent[plane].tiles = packed_.at(scratch, plane);
    }
    if (!recurrence.resumes) pack_.launch(pack_shape_, &packing, stream);
    teams_.launch(arguments, advance(scratch, rings_), stream);
  }

 private:
  static LaunchShape shape_of(const WideCandidate& candidate) {
    const Tiling& tiling = candidate.tiling;
    return {.blocks = launched_blocks(tiling.blocks(), tiling.sequences(), true, candidate.task),
            .planes = static_cast<unsigned>(candidate.task.problem.directions()),
            .threads = tiling.threads(),
            .shared_bytes = tiling.shared_bytes(),
            .cooperative = true};
  }

  Teams teams_;
  const Kernel& pack_;
  Index bias_parts_;
  LaunchShape pack_shape_;
  Arena arena_;
  Region packed_;
  Index rings_ = 0;
};

}  // namespace

std::unique_ptr<RecurrenceKernel> WideCandidate::load(Runtime& runtime) const {
  return std::make_unique<Launcher>(runtime, *this, sources());
}

}  // namespace recurra::gpu::wide
