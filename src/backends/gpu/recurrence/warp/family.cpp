#include "backends/gpu/recurrence/warp/family.hpp"

#include <array>
#include <cmath>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/recurrence/teams.hpp"
#include "backends/gpu/recurrence/warp/cost.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::warp {
namespace {

constexpr std::array kSplitCounts = {1, 2, 3, 4, 5, 6, 8, 10, 12, 16};
constexpr Index kMostWeights = 1 << 17;  // of one matrix; no SM holds more

// A cluster's blocks ask for over half an SM's shared memory, or two of them might be put on one SM while others idle.
LaunchShape launch_shape(const Layout& layout, const Task& task) {
  const int blocks = layout.tiling.blocks;
  return {.blocks = static_cast<unsigned>(task.problem.batch * blocks),
          .planes = static_cast<unsigned>(task.problem.directions()),
          .threads = layout.threads(),
          .cluster = blocks,
          .shared_bytes = std::max(layout.shared_bytes(), blocks > 1 ? task.device().shared_bytes / 2 + 1024 : 0)};
}

class Launcher final : public BothPasses<Launcher> {
 public:
  Launcher(Runtime& runtime, const KernelSource& source, const Layout& layout, const Task& task)
      : teams_(runtime, source, launch_shape(layout, task), layout.tiling.blocks, task.problem.batch) {
    if (layout.tiling.product_registers > 0) teams_.require_registers(source);
  }

  [[nodiscard]] Index scratch_bytes() const override { return 0; }
  [[nodiscard]] Index bias_parts() const override { return teams_.tiles(); }

  template <class Arguments>
  void launch(const Arguments& recurrence, std::span<const Weights> weights, void* /*scratch*/, void* stream) const {
    const UnpackedArguments<Arguments> arguments = with_weights(recurrence, weights);
    teams_.launch_alone(&arguments, stream);
  }

 private:
  Teams teams_;
};

class SmallCandidate final : public Candidate {
 public:
  SmallCandidate(const Task& task, const Offer& offer, const Layout& layout)
      : Candidate(task, offer), layout_(layout) {}

  [[nodiscard]] std::string description() const override {
    return text("the weights stay on chip, in ", counted(offer.team_blocks, "block"), " of ",
                counted(layout_.threads() / kLanes, "warp"), " for each sequence, without tensor cores",
                offer.layers > 1 ? text(", with ", offer.layers, " layers at once") : "",
                offer.reads_input ? ", and the input product inside" : "");
  }

  [[nodiscard]] std::string settings() const override {
    return text("rows=", layout_.tiling.rows, ",splits=", layout_.tiling.splits, ",fused=", int{offer.reads_input});
  }

  [[nodiscard]] std::vector<KernelSource> sources() const override {
    const auto& [hidden, input, layers, blocks, saves, fast, clips, resets, rows, splits, burst, kept, other_registers,
                 product_registers] = layout_.tiling;
    return {recurrence_source("warp", "warp", task.problem, task.pass,
                              "warp::Tiling" + braced({hidden, input, layers, blocks, saves, fast, clips, resets, rows,
                                                       splits, burst, kept, other_registers, product_registers}))};
  }

  [[nodiscard]] std::unique_ptr<RecurrenceKernel> load(Runtime& runtime) const override {
    return std::make_unique<Launcher>(runtime, sources().front(), layout_, task);
  }

 private:
  Layout layout_;
};

// `stack` has the fields up to Tiling::blocks.
void add_tilings(const Task& task, Tiling stack, Candidates& found) {
  const Problem& problem = task.problem;
  const CellCounts cell = counts_of(problem.cell);
  stack.saves = problem.training;
  stack.fast = size_of(problem.type) == 2 || (problem.type == DataType::float32 && problem.tf32);
  stack.resets = problem.resets;
  stack.clips = std::isfinite(problem.cell_clip);
  Layout layout = {stack, task.is_forward(), cell.gates, slots_of(cell, task.is_forward(), problem.training, false),
                   static_cast<int>(size_of(problem.type))};
  const Strategy strategy = stack.blocks > 1 ? Strategy::cluster : Strategy::block;
  const bool fused = stack.input > 0;
  for (const int rows : layout.rows_are_gates() ? std::vector{cell.gates} : std::vector{1, 2, 4}) {
    for (const int splits : kSplitCounts) {
      layout.tiling.rows = rows;
      layout.tiling.splits = splits;
      if (!task.allows(strategy, {{"rows", rows}, {"splits", splits}, {"fused", fused}})) continue;
      const std::optional<Layout> placed = place_weights(layout, task);
      if (!placed) continue;
      const Offer offer = {strategy, pass_cycles(*placed, task), stack.blocks, layout.levels(), 0, fused};
      found.push_back(std::make_shared<SmallCandidate>(task, offer, *placed));
    }
  }
}

}  // namespace

Candidates candidates(const Task& task) {
  const Problem& problem = task.problem;
  const Index rows = counts_of(problem.cell).gates * problem.hidden;
  if (task.device().capability == 0 || problem.projection > 0 || rows * problem.hidden > kMostWeights) return {};
  const auto hidden = static_cast<int>(problem.hidden);
  std::vector<int> inputs = {0};
  if (task.is_forward() && task.input_width > 0 && rows * task.input_width <= kMostWeights)
    inputs.push_back(static_cast<int>(task.input_width));
  Candidates found;
  for (int layers = 1; layers <= task.most_layers; ++layers) {
    for (const int input : inputs) {
      add_tilings(task, {hidden, input, layers, 1}, found);
      if (layers > 1 && problem.batch <= task.hardware.resident_clusters.at(layers))
        add_tilings(task, {hidden, input, 1, layers}, found);
    }
  }
  return found;
}

}  // namespace recurra::gpu::warp
