// The host's side of the stepwise strategy: the library's GEMMs and a cell kernel, step by step.
//
// Each matrix that a step multiplies by is a term: first every plane's recurrent weights, then the input weights of
// all layers but the lowest. Where the terms are joined, they are copied side by side, and one batched GEMM does all.
#include "backends/gpu/recurrence/stepwise/family.hpp"
#include "backends/gpu/support/aligned_copy.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu::stepwise {
namespace {

// A product of every sequence with one matrix of each of several terms.
class StepGemm {
 public:
  StepGemm() = default;
  // The matrices are [rows, columns]. Forward multiplies by their transposes. Backward may split their rows in `parts`.
  StepGemm(Runtime& runtime, const Task& task, Gemms& gemms, Arena& arena, int terms, Index rows, Index columns,
           bool joined, int parts)
      : runtime_(&runtime),
        terms_(terms),
        parts_(parts),
        rows_(rows),
        columns_(columns),
        element_(size_of(task.problem.type)) {
    const Problem& problem = task.problem;
    const Index vector = 16 / element_;
    const Index sum_bytes = size_of(accumulator_of(problem.type));
    const Index part_rows = joined ? round_up(divide_up(rows, parts), vector) : rows;
    width_ = joined ? round_up(columns, vector) : columns;
    const Index depth = task.is_forward() ? width_ : part_rows;
    const Index outputs = task.is_forward() ? part_rows : width_;

    // Operands and results are [sequence][term][part][element].
    operand_bytes_ = round_up(depth, vector) * parts * element_;
    part_bytes_ = round_up(outputs, 4) * sum_bytes;
    weight_bytes_ = joined ? part_rows * parts * width_ * element_ : 0;
    operands_ = arena.take(problem.batch * terms * operand_bytes_);
    weights_ = arena.take(terms * weight_bytes_);
    const bool has_spare = part_rows * parts != rows || width_ != columns;
    cleared_bytes_ = has_spare ? arena.size() - operands_ : 0;
    results_ = arena.take(problem.batch * terms * parts * part_bytes_);

    GemmShape shape = {problem.batch,
                       outputs,
                       depth,
                       as_stored(terms * operand_bytes_ / element_),
                       {width_, task.is_forward()},
                       // NOLINTNEXTLINE(*-widening-of-multiplication-result): the first factors are small
                       terms * parts * part_bytes_ / sum_bytes};
    if (joined && terms * parts > 1)
      shape.repeats = {Index{terms} * parts, depth, part_rows * width_, part_bytes_ / sum_bytes};
    gemm_ = gemms.plan(shape, true);
    if (joined) copy_ = &load_kernel(runtime, copy_rows_source(problem.type));
  }

  [[nodiscard]] bool exists() const { return gemm_ != nullptr; }

  // Plane `first_plane` and those after it get the terms from `first_term` to `end_term`.
  [[nodiscard]] Rows operands(void* scratch, int first_term, int end_term, int first_plane = 0) const {
    return rows_of(advance(scratch, operands_), operand_bytes_, first_term, end_term, first_plane);
  }
  [[nodiscard]] PartialSums results(void* scratch, int first_term, int end_term, int first_plane = 0) const {
    return {rows_of(advance(scratch, results_), parts_ * part_bytes_, first_term, end_term, first_plane), parts_,
            static_cast<int>(part_bytes_)};
  }

  // Spare rows and columns take part in the product, so they are zeros.
  void prepare(std::span<const void* const> matrices, void* scratch, void* stream) const {
    if (copy_ == nullptr) return;
    runtime_->zero(advance(scratch, operands_), cleared_bytes_, stream);
    for (int term = 0; term < terms_; ++term) {
      const auto columns = static_cast<int>(columns_);
      copy_rows(*copy_,
                {matrices[term], advance(scratch, weights_ + term * weight_bytes_), rows_, columns, columns,
                 static_cast<int>(width_), false},
                stream);
    }
  }

  void run(std::span<const void* const> matrices, void* scratch, void* workspace, void* stream) const {
    for (int term = 0; term < (copy_ != nullptr ? 1 : terms_); ++term) {
      gemm_->run(advance(scratch, operands_ + term * operand_bytes_),
                 copy_ != nullptr ? advance(scratch, weights_) : matrices[term],
                 advance(scratch, results_ + term * part_bytes_), false, workspace, stream);
    }
  }

 private:
  [[nodiscard]] Rows rows_of(void* first, Index term_bytes, int first_term, int end_term, int plane) const {
    Rows rows = {{}, narrow<int>(terms_ * term_bytes, "the size of a row")};
    for (int term = first_term; term < end_term; ++term) rows.data[plane++] = advance(first, term * term_bytes);
    return rows;
  }

  const Runtime* runtime_ = nullptr;
  int terms_ = 0;
  int parts_ = 1;
  Index rows_ = 0, columns_ = 0, width_ = 0, element_ = 0;
  Index operand_bytes_ = 0, part_bytes_ = 0, weight_bytes_ = 0, cleared_bytes_ = 0;
  Index operands_ = 0, weights_ = 0, results_ = 0;  // in the scratch
  std::shared_ptr<const Gemm> gemm_;
  const Kernel* copy_ = nullptr;  // if the terms are joined
};

class Launcher final : public BothPasses<Launcher> {
 public:
  Launcher(Runtime& runtime, const SteppedCandidate& candidate)
      : kernel_(load_kernel(runtime, candidate.sources().front())),
        layers_(candidate.offer.layers),
        planes_(layers_ * candidate.task.problem.directions()),
        terms_(planes_ + layers_ - 1),
        shape_(elementwise_shape(candidate.task.problem.batch * candidate.task.problem.hidden, planes_)),
        batch_(candidate.task.problem.batch) {
    const Task& task = candidate.task;
    const Problem& problem = task.problem;
    Gemms gemms(runtime, problem, task.pass);
    recurrent_ = {runtime,
                  task,
                  gemms,
                  arena_,
                  terms_,
                  counts_of(problem.cell).gates * problem.hidden,
                  problem.state_width(),
                  candidate.joined,
                  candidate.parts};
    if (problem.projection > 0)
      projection_ = {runtime, task, gemms, arena_, planes_, problem.projection, problem.hidden, candidate.joined, 1};
    workspace_ = arena_.take(gemms.workspace_bytes());
  }

  [[nodiscard]] Index scratch_bytes() const override { return arena_.size(); }
  [[nodiscard]] Index bias_parts() const override { return batch_; }

  template <class Arguments>
  void launch(const Arguments& recurrence, std::span<const Weights> weights, void* scratch, void* stream) const {
    constexpr bool forward = std::is_same_v<Arguments, ForwardRecurrence>;
    std::array<const void*, 2 * kMostPlanes> matrices{}, projections{};
    for (int plane = 0; plane < planes_; ++plane) {
      matrices.at(plane) = weights[plane].recurrent;
      projections.at(plane) = weights[plane].projection;
      if (plane > 0 && layers_ > 1) matrices.at(planes_ + plane - 1) = weights[plane].input;
    }
    if (!recurrence.resumes) {
      recurrent_.prepare(matrices, scratch, stream);
      projection_.prepare(projections, scratch, stream);
    }

    // Forward, a layer feeds the one above it, and backward, the one below.
    StepwiseArguments<Arguments> arguments = {recurrence,
                                              StepPhase::begin,
                                              false,
                                              {},
                                              recurrent_.operands(scratch, 0, planes_),
                                              recurrent_.results(scratch, 0, planes_),
                                              recurrent_.operands(scratch, planes_, terms_, forward ? 0 : 1),
                                              recurrent_.results(scratch, planes_, terms_, forward ? 1 : 0),
                                              projection_.operands(scratch, 0, planes_),
                                              projection_.results(scratch, 0, planes_)};
    const auto phase = [&](StepPhase next) {
      arguments.phase = next;
      kernel_.launch(shape_, &arguments, stream);
    };
    void* workspace = advance(scratch, workspace_);
    const std::span<const StepRange> ranges(recurrence.ranges, planes_);
    int count = 0;
    for (const StepRange& range : ranges) count = std::max(count, range.end_step - range.first_step);

    phase(StepPhase::begin);
    for (Index tick = 0; tick < Index{count} + layers_ - 1; ++tick) {
      for (int plane = 0; plane < planes_; ++plane) {
        const StepRange& range = ranges[plane];
        const Index turn = tick - (layers_ == 1 ? 0 : (forward ? plane : planes_ - 1 - plane));
        const Index step = range.reversed == forward ? range.end_step - 1 - turn : range.first_step + turn;
        arguments.steps[plane] = step < range.first_step || step >= range.end_step ? -1 : static_cast<int>(step);
      }
      if constexpr (forward) {
        recurrent_.run(matrices, scratch, workspace, stream);
        phase(StepPhase::cell);
        if (!projection_.exists()) continue;
        projection_.run(projections, scratch, workspace, stream);
        phase(StepPhase::projection);
      } else {
        if (projection_.exists()) {
          phase(StepPhase::projection);
          projection_.run(projections, scratch, workspace, stream);
        }
        phase(StepPhase::cell);
        recurrent_.run(matrices, scratch, workspace, stream);
        arguments.has_product = true;
      }
    }
    phase(StepPhase::end);
  }

 private:
  const Kernel& kernel_;
  int layers_;
  int planes_;
  int terms_;
  LaunchShape shape_;
  Index batch_;
  Arena arena_;
  StepGemm recurrent_, projection_;
  Index workspace_ = 0;
};

}  // namespace

std::unique_ptr<RecurrenceKernel> SteppedCandidate::load(Runtime& runtime) const {
  return std::make_unique<Launcher>(runtime, *this);
}

}  // namespace recurra::gpu::stepwise
