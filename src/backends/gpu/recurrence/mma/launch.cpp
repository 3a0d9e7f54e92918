// The host's side of the block, cluster and grid strategies: pack the weights, then launch.
#include "backends/gpu/recurrence/mma/family.hpp"
#include "backends/gpu/recurrence/mma/occupancy.hpp"
#include "backends/gpu/recurrence/teams.hpp"

namespace recurra::gpu::mma {
namespace {

// One weight matrix of each plane, packed in the scratch on every call, since the caller may have changed it.
class Packing {
 public:
  // `rows` and `columns` describe the matrix as stored. The backward pass multiplies by its transpose.
  Packing(Arena& arena, int planes, int halves, Pass pass, PackArguments::Axis rows, PackArguments::Axis columns,
          const void* Weights::*matrix)
      : outputs_(pass == Pass::forward ? rows : columns),
        inputs_(pass == Pass::forward ? columns : rows),
        matrix_(matrix),
        tiles_(arena, planes, Index{tiles_along(rows)} * tiles_along(columns), halves * kTileBytes / 2,
               DataType::float16),
        scales_(arena, planes, tiles_along(outputs_), kLanes, DataType::float32) {}

  // Fills in `packed`, by plane. With no kernel, the scratch already holds them.
  void run(const Kernel* pack, std::span<const Weights> weights, std::span<PackedMatrix, kMostPlanes> packed,
           void* scratch, void* stream) const {
    PackArguments arguments = {outputs_, inputs_, {}, {}};
    for (int plane = 0; plane < std::ssize(weights); ++plane) {
      packed[plane] = {tiles_.at(scratch, plane), static_cast<float*>(scales_.at(scratch, plane)), nullptr};
      arguments.weights[plane] = weights[plane].*matrix_;
      arguments.packed[plane] = packed[plane];
    }
    if (pack == nullptr) return;
    pack->launch({.blocks = static_cast<unsigned>(tiles_along(outputs_)),
                  .planes = static_cast<unsigned>(weights.size()),
                  .threads = kPackThreads,
                  .shared_bytes = kPackThreads * 16},
                 &arguments, stream);
  }

 private:
  static int tiles_along(const PackArguments::Axis& axis) { return ceil_div(axis.units, kLanes) * axis.gates; }

  PackArguments::Axis outputs_;
  PackArguments::Axis inputs_;
  const void* Weights::*matrix_;
  Region tiles_;
  Region scales_;
};

class Launcher final : public BothPasses<Launcher> {
 public:
  Launcher(Runtime& runtime, const TiledCandidate& candidate, const std::vector<KernelSource>& sources)
      : teams_(runtime, sources.front(), shape_of(candidate), candidate.tiling.blocks(),
               divide_up(candidate.task.problem.batch, candidate.tiling.sequences)),
        bias_parts_(teams_.tiles() * candidate.tiling.sequences_a_round()) {
    const Tiling& tiling = candidate.tiling;
    const Task& task = candidate.task;
    if (tiling.registers > 0) teams_.require_registers(sources.front());
    if (tiling.direct) return;
    const int planes = candidate.offer.layers * task.problem.directions();
    pack_ = &load_kernel(runtime, sources.back());
    const auto width = static_cast<int>(task.problem.state_width());
    using Axis = PackArguments::Axis;
    packings_.emplace_back(arena_, planes, tiling.halves(), task.pass,
                           Axis{tiling.hidden, counts_of(task.problem.cell).gates, width}, Axis{width, 1, 1},
                           &Weights::recurrent);
    if (tiling.projection > 0) {
      packings_.emplace_back(arena_, planes, tiling.halves(), task.pass, Axis{width, 1, tiling.hidden},
                             Axis{tiling.hidden, 1, 1}, &Weights::projection);
    }
    if (tiling.grid) {
      for (const ProductTiling& product : products_of(tiling, task))
        teams_.add_ring(Index{product.ring_packets()} * 16);
      first_ring_ = arena_.take(teams_.ring_bytes());
    }
  }

  [[nodiscard]] Index scratch_bytes() const override { return arena_.size(); }
  [[nodiscard]] Index bias_parts() const override { return bias_parts_; }

  template <class Arguments>
  void launch(const Arguments& recurrence, std::span<const Weights> weights, void* scratch, void* stream) const {
    ResidentArguments<Arguments> arguments = {recurrence, {}, {}};
    for (std::size_t plane = 0; plane < weights.size(); ++plane) {
      arguments.recurrent[plane].tiles = const_cast<void*>(weights[plane].recurrent);
    }
    const Kernel* pack = recurrence.resumes ? nullptr : pack_;
    if (!packings_.empty()) packings_.front().run(pack, weights, arguments.recurrent, scratch, stream);
    if (packings_.size() > 1) packings_.back().run(pack, weights, arguments.projection, scratch, stream);
    teams_.launch(arguments, advance(scratch, first_ring_), stream);
  }

 private:
  static LaunchShape shape_of(const TiledCandidate& candidate) {
    LaunchShape shape = launch_shape(candidate.tiling, candidate.task);
    shape.planes *= candidate.offer.layers;
    return shape;
  }

  Teams teams_;
  const Kernel* pack_ = nullptr;  // null if the kernel reads the weights where they lie
  Index bias_parts_;
  Arena arena_;
  std::vector<Packing> packings_;
  Index first_ring_ = 0;
};

}  // namespace

std::unique_ptr<RecurrenceKernel> TiledCandidate::load(Runtime& runtime) const {
  return std::make_unique<Launcher>(runtime, *this, sources());
}

}  // namespace recurra::gpu::mma
