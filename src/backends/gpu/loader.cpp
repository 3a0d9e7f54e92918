#include "backends/gpu/loader.hpp"

#include <mutex>

#include "backends/gpu/compile_ahead.hpp"
#include "backends/gpu/support/launching.hpp"

namespace recurra::gpu {
namespace {

// Returns the message of what `action` throws, if the device or its compiler is the cause.
template <class Action>
std::optional<std::string> refusal_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device) throw;
    return error.what();
  }
  return {};
}

// A few spilled registers cost less than the next candidate would. Stepwise is the last resort, and a forced kernel is
// wanted as it is.
void check_kernels(Runtime& runtime, const Candidate& candidate) {
  constexpr int most_spilled_bytes = 128;
  const std::vector<KernelSource> sources = candidate.sources();
  const int spilled = load_kernels(runtime, sources).front()->usage().local_bytes;
  if (spilled > most_spilled_bytes && candidate.offer.strategy != Strategy::stepwise &&
      !candidate.task.request.forces_strategy())
    fail(ErrorKind::device, sources.front().name, " spills ", spilled, " bytes of registers");
}

// Those that failed check_kernels(), so that a plan for each new length of sequence does not compile them again.
class BrokenKernels {
 public:
  void add(const Runtime& runtime, const Candidate& candidate, const std::string& cause) {
    if (candidate.offer.strategy == Strategy::stepwise) return;
    const std::scoped_lock lock(mutex_);
    causes_[{&runtime, candidate.sources().front()}] = cause;
  }

  std::optional<std::string> cause(const Runtime& runtime, const Candidate& candidate) {
    const std::scoped_lock lock(mutex_);
    if (causes_.empty() || candidate.task.request.forces_strategy()) return {};
    const auto found = causes_.find({&runtime, candidate.sources().front()});
    return found == causes_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const Runtime*, KernelSource>, std::string> causes_;
};

BrokenKernels& broken_kernels() {
  static BrokenKernels& broken = *new BrokenKernels;
  return broken;
}

}  // namespace

Loader::Loader(Runtime& runtime, const Problem& problem) : runtime_(runtime), planner_(problem, hardware_of(runtime)) {
  const Entered entered(runtime);
  while (!load(planner_.stages())) {
  }
}

bool Loader::load(const std::vector<PlannedStage>& planned) {
  for (const Candidate* candidate : candidates_of(planned)) {
    if (const auto cause = broken_kernels().cause(runtime_, *candidate)) {
      planner_.refuse(*candidate, *cause);
      return false;
    }
  }
  const std::vector<KernelSource> sources = sources_of(planned);
  compile_ahead(runtime_, planned.front().forward->task, sources);
  compile_kernels(runtime_, sources);

  std::map<const Candidate*, LoadedPass> loaded = {{nullptr, {}}};
  for (const Candidate* candidate : candidates_of(planned)) {
    LoadedPass& pass = loaded[candidate];
    auto cause = refusal_of([&] { check_kernels(runtime_, *candidate); });
    if (cause) broken_kernels().add(runtime_, *candidate, *cause);
    if (!cause) cause = refusal_of([&] { pass.kernel = candidate->load(runtime_); });
    if (cause) {
      planner_.refuse(*candidate, *cause);
      return false;
    }
    pass.offer = candidate->offer;
    pass.explanation = {std::string(name_of(pass.offer.strategy)), planner_.explain(*candidate)};
  }
  for (const PlannedStage& stage : planned)
    stages_[stage.first_layer] = {loaded.at(stage.forward.get()), loaded.at(stage.backward.get()),
                                  loaded.at(stage.inner_backward.get())};
  return true;
}

}  // namespace recurra::gpu
