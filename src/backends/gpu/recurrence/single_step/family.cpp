#include "backends/gpu/recurrence/single_step/family.hpp"

#include "backends/gpu/support/launching.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::single_step {
namespace {

class Launcher final : public RecurrenceKernel {
 public:
  Launcher(const Kernel& kernel, const Problem& problem)
      : kernel_(kernel),
        shape_{.blocks =
                   narrow<unsigned>(problem.hidden * divide_up(problem.batch, kSingleStepSequences), "the grid's size"),
               .planes = static_cast<unsigned>(problem.directions()),
               .threads = kSingleStepThreads,
               .shared_bytes = 2 * counts_of(problem.cell).gates * kSingleStepSequences * kSingleStepPitch *
                               static_cast<int>(sizeof(float))} {}

  [[nodiscard]] Index scratch_bytes() const override { return 0; }
  [[nodiscard]] Index bias_parts() const override { return 0; }

  void run(const ForwardRecurrence& recurrence, std::span<const Weights> weights, void* /*scratch*/,
           void* stream) const override {
    const auto arguments = with_weights(recurrence, weights);
    kernel_.launch(shape_, &arguments, stream);
  }
  void run(const BackwardRecurrence& /*recurrence*/, std::span<const Weights> /*weights*/, void* /*scratch*/,
           void* /*stream*/) const override {
    fail(ErrorKind::invalid_argument, "the kernel of a single step is planned only for inference");
  }

 private:
  const Kernel& kernel_;
  LaunchShape shape_;
};

class OnlyCandidate final : public Candidate {
 public:
  // Where it serves at all, no other is sooner.
  explicit OnlyCandidate(const Task& task) : Candidate(task, {.cycles = 1, .reads_input = true}) {}

  [[nodiscard]] std::string description() const override {
    return "both products and the cells in one launch, since there is one step";
  }
  [[nodiscard]] std::vector<KernelSource> sources() const override {
    return {recurrence_source("single_step", "single_step", task.problem, task.pass, "")};
  }
  [[nodiscard]] std::unique_ptr<RecurrenceKernel> load(Runtime& runtime) const override {
    return std::make_unique<Launcher>(load_kernel(runtime, sources().front()), task.problem);
  }
};

}  // namespace

// Past two tiles of sequences, reading the weights again for each costs more than the launches that it saves.
Candidates candidates(const Task& task) {
  const Problem& problem = task.problem;
  if (problem.steps > 1 || problem.training || problem.projection > 0 || problem.type == DataType::float64 ||
      problem.batch > Index{2} * kSingleStepSequences || !task.allows(Strategy::stepwise)) {
    return {};
  }
  return {std::make_shared<OnlyCandidate>(task)};
}

}  // namespace recurra::gpu::single_step
