#include "backends/gpu/recurrence/stepwise/family.hpp"

#include <algorithm>

#include "backends/gpu/recurrence/cost.hpp"
#include "backends/gpu/support/aligned_copy.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::stepwise {
namespace {

constexpr Index kFewestJoinedSteps = 8;  // that repay a copy of the weights

// Backward's product is deep and has few outputs, and the library seldom splits it well. In true float32 that costs
// more than a copy of the weights, even for one step.
int parts_for(const Task& task, int terms) {
  if (task.is_forward()) return 1;
  if (const auto asked = task.request.parts()) return std::clamp(*asked, 1, kMostParts);
  const Problem& problem = task.problem;
  const Index tiles = divide_up(problem.batch, 64) * divide_up(problem.state_width(), 64) * terms;
  const Index depth = counts_of(problem.cell).gates * problem.hidden;
  int parts = 1;
  while (parts < kMostParts && tiles * parts < task.device().multiprocessors && depth / parts >= 256) parts *= 2;
  return parts;
}

double tick_cycles(const Task& task, int layers, bool joined) {
  const Constants& k = task.constants();
  const Problem& problem = task.problem;
  const DeviceProperties& device = task.device();
  const CellCounts cell = counts_of(problem.cell);
  const int planes = layers * problem.directions();
  const auto batch = static_cast<double>(problem.batch);
  const auto hidden = static_cast<double>(problem.hidden);
  // NOLINTNEXTLINE(*-widening-of-multiplication-result): the first factors are small
  const auto weights = hidden * static_cast<double>((planes + layers - 1) * cell.gates * problem.state_width() +
                                                    planes * problem.projection);

  const double product = std::max(2 * weights * batch / gemm_rate(task),
                                  k.stepwise_weights * weights * size_of(problem.type) / device.memory_rate);
  // Beside the rows: the product's result and the carried state, and backward the biases' sums, each in and out.
  const double carried = 8.0 * (cell.gates + cell.states) + (task.is_forward() ? 0 : 12.0 * cell.gates);
  const double cells = k.stepwise_cells * planes * batch * (row_bytes(task) + hidden * carried) / device.memory_rate;
  const double misalignment = problem.hidden * size_of(problem.type) % 16 == 0 ? 1 : 1.15;
  const double launches = (joined ? 2 : planes + 1) * (problem.projection > 0 ? 2 : 1);
  // The host may be slower to launch than the device is to run.
  return std::max(launches * 10000, launches * k.stepwise_launch + (product + cells) * misalignment);
}

}  // namespace

Candidates candidates(const Task& task) {
  const Problem& problem = task.problem;
  const bool may_join = problem.steps >= kFewestJoinedSteps || task.request.layers();
  Candidates found;
  if (!task.allows(Strategy::stepwise)) return found;
  const auto add = [&](int layers, bool joined, int parts, double handicap) {
    const double cycles = static_cast<double>(problem.steps + layers - 1) * tick_cycles(task, layers, joined) +
                          task.constants().launch + input_gemm_cycles(task, task.input_width) + handicap;
    found.push_back(std::make_shared<SteppedCandidate>(task, Offer{.cycles = cycles, .layers = layers}, joined, parts));
  };
  for (int layers = 1; layers <= (may_join ? task.most_layers : 1); ++layers) {
    const int terms = layers * problem.directions() + layers - 1;
    const int parts = may_join || (problem.type == DataType::float32 && !problem.tf32) ? parts_for(task, terms) : 1;
    const bool joined = (may_join && terms > 1) || parts > 1 ||
                        AlignedCopy::pays(problem.type, Pass::forward, problem.rows, problem.state_width());
    add(layers, joined, parts, 0);
    // The last resort, should the library refuse a batched GEMM.
    if (layers == 1 && joined) add(1, false, 1, found.back()->offer.cycles);
  }
  return found;
}

std::string SteppedCandidate::description() const {
  return text("a GEMM and a cell kernel each step",
              offer.layers > 1 ? text(", with ", offer.layers, " layers at once") : "");
}

std::vector<KernelSource> SteppedCandidate::sources() const {
  const Problem& problem = task.problem;
  std::vector all = {
      recurrence_source("stepwise", "stepwise", problem, task.pass, problem.projection > 0 ? "true" : "false")};
  if (joined) all.push_back(copy_rows_source(problem.type));
  return all;
}

}  // namespace recurra::gpu::stepwise
