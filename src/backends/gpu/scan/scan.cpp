#include "backends/gpu/scan/scan.hpp"

#include <algorithm>

#include "backends/gpu/hardware.hpp"
#include "backends/gpu/scan/launching.hpp"

namespace recurra::gpu {
namespace {

void check(const cell::Program& program, const ScanProblem& problem, const Request& request) {
  const std::size_t results = program.outputs().size() + program.updates().size();
  if (problem.leaves.size() != program.leaves().size() || problem.results.size() != results) {
    fail(ErrorKind::invalid_argument, "got types for ", problem.leaves.size(), " leaves and ", problem.results.size(),
         " results; this cell has ", program.leaves().size(), " and ", results);
  }
  if (std::ssize(problem.leaves) + std::ssize(problem.results) > kMostScanTensors) {
    fail(ErrorKind::unsupported, "a cell reads and writes ", problem.leaves.size() + results,
         " tensors; on a GPU the limit is ", kMostScanTensors);
  }
  if (narrow<int>(problem.batch + 1024, "the batch") <= 1024)
    fail(ErrorKind::invalid_argument, "the batch is ", problem.batch, "; it must be at least 1");
  const auto allows = [&](Strategy strategy) { return request.forces(strategy); };
  if (request.forces_strategy() &&
      std::ranges::none_of(std::array{Strategy::block, Strategy::cluster, Strategy::grid, Strategy::stepwise}, allows))
    fail(ErrorKind::invalid_argument, "there is no back end '", problem.backend, "'; a GPU has ",
         listed(kStrategyNames));
}

ScanProblem with_precision(const cell::Program& program, ScanProblem problem, const DeviceProperties& device) {
  bool narrow = true;
  for (std::size_t i = 0; i < problem.leaves.size(); ++i) {
    const bool is_short = problem.leaves[i] == Stored::float16 || problem.leaves[i] == Stored::bfloat16;
    narrow &= is_short || program[program.leaves()[i]].op != cell::Op::matrix;
  }
  const bool rounds = narrow || (device.tf32 && problem.precision == ScanPrecision::ten_bits);
  if (problem.precision != ScanPrecision::float64)
    problem.precision = rounds ? ScanPrecision::ten_bits : ScanPrecision::float32;
  return problem;
}

}  // namespace

std::unique_ptr<Scan> make_scan(const cell::Program& program, const ScanProblem& problem) {
  return make_scan(open_runtime(problem.device_index), program, problem);
}

std::unique_ptr<Scan> make_scan(Runtime& runtime, const cell::Program& program, const ScanProblem& asked) {
  const Request request(asked.backend);
  check(program, asked, request);
  const ScanProblem problem = with_precision(program, asked, runtime.properties());
  const Hardware hardware = share_of(hardware_of(runtime), problem.multiprocessors);
  const scan::Lowered lowered = scan::lower(program);
  const scan::Setting setting = {lowered, problem, hardware};
  const Entered entered(runtime);
  if (request.forces(Strategy::stepwise)) return scan::make_stepwise(runtime, program, setting, "it was asked for");
  if (lowered.stages.empty() && !lowered.meets()) return scan::make_apart(runtime, program, setting);

  std::string reason = "its weights and values do not fit on chip";
  for (const int spare : {0, 40, 96}) {
    const std::optional<scan::TeamPlan> plan = scan::plan_team(setting, spare);
    if (!plan) break;
    if (!request.forces_strategy() && plan->cycles > scan::stepwise_cycles(setting)) {
      reason = "GEMMs are faster for a batch this large";
      break;
    }
    try {
      if (auto made = scan::make_resident(runtime, program, setting, *plan, spare < 96)) return made;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::device || request.forces_strategy()) throw;
      reason = error.what();
      break;
    }
  }
  if (request.forces_strategy())
    fail(ErrorKind::unsupported, "the back end '", problem.backend, "' cannot run this cell: ", reason);
  return scan::make_stepwise(runtime, program, setting, reason);
}

}  // namespace recurra::gpu
