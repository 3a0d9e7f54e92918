// The host's side: pack the weights, then launch.
#include "backends/gpu/recurrence/interleaved/arguments.hpp"
#include "backends/gpu/recurrence/interleaved/family.hpp"
#include "backends/gpu/recurrence/teams.hpp"

namespace recurra::gpu::interleaved {
namespace {

LaunchShape shape_of(const Tiling& tiling, const Task& task) {
  return {.blocks = launched_blocks(tiling.blocks() * tiling.layers, tiling.sequences(), false, task),
          .planes = static_cast<unsigned>(task.problem.directions()),
          .threads = tiling.threads(),
          .cluster = tiling.blocks(),
          // Over half an SM's, or two blocks might be put on one SM while others idle.
          .shared_bytes = std::max(tiling.shared_bytes(), task.device().shared_bytes / 2 + 1024)};
}

class Launcher final : public RecurrenceKernel {
 public:
  Launcher(Runtime& runtime, const Tiling& tiling, const Task& task, const std::vector<KernelSource>& sources)
      : tiling_(tiling),
        teams_(runtime, sources.front(), shape_of(tiling, task), tiling.blocks(),
               divide_up(task.problem.batch, tiling.sequences())),
        pack_(load_kernel(runtime, sources.back())),
        packed_(arena_, tiling.layers * task.problem.directions(), tiling.blocks(), tiling.packed_bytes() / 4,
                DataType::float32),
        inner_outputs_(arena_, tiling.saves ? 0 : tiling.layers - 1, task.problem.rows, tiling.hidden,
                       task.problem.type, false),
        count_words_(tiling.layers > 1 ? count_words(static_cast<int>(teams_.tiles()) * tiling.layers) : 0),
        counts_(arena_.take(Index{count_words_} * 4)) {
    if (tiling.shifts_registers()) teams_.require_registers(sources.front());
  }

  [[nodiscard]] Index scratch_bytes() const override { return arena_.size(); }
  [[nodiscard]] Index bias_parts() const override { return 0; }

  void run(const ForwardRecurrence& recurrence, std::span<const Weights> weights, void* scratch,
           void* stream) const override {
    auto* counts = static_cast<unsigned*>(advance(scratch, counts_));
    RunArguments arguments = {recurrence, {}, counts};
    SlabArguments packing = {{}, {}, {}, counts, count_words_};
    for (int plane = 0; plane < std::ssize(weights); ++plane) {
      packing.input[plane] = weights[plane].input;
      packing.recurrent[plane] = weights[plane].recurrent;
      arguments.packed[plane] = packing.packed[plane] = packed_.at(scratch, plane);
      if (!tiling_.saves && plane + 1 < tiling_.layers)
        arguments.recurrence.y.data[plane] = inner_outputs_.at(scratch, plane);
    }
    if (!recurrence.resumes) {
      pack_.launch({.blocks = static_cast<unsigned>(tiling_.team_warps() * (tiling_.fused() ? 2 : 1)),
                    .planes = static_cast<unsigned>(weights.size()),
                    .threads = kPackThreads,
                    .shared_bytes = kPackThreads / kLanes * tiling_.feature_scale_bytes()},
                   &packing, stream);
    }
    teams_.launch_alone(&arguments, stream);
  }
  void run(const BackwardRecurrence& /*recurrence*/, std::span<const Weights> /*weights*/, void* /*scratch*/,
           void* /*stream*/) const override {
    fail(ErrorKind::invalid_argument, "the kernel with interleaved gates is planned only for the forward pass");
  }

 private:
  Tiling tiling_;
  Teams teams_;
  const Kernel& pack_;
  Arena arena_;
  Region packed_;
  Region inner_outputs_;  // in inference; training has them in the reserve
  int count_words_;
  Index counts_;
};

}  // namespace

std::unique_ptr<RecurrenceKernel> TiledCandidate::load(Runtime& runtime) const {
  return std::make_unique<Launcher>(runtime, tiling, task, sources());
}

}  // namespace recurra::gpu::interleaved
