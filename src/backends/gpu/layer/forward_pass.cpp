#include "backends/gpu/layer/layer_pass.hpp"

namespace recurra::gpu {
namespace {

// Inference works through windows of steps, so that its scratch does not grow with their number. The GEMM has one
// shape, and covers some rows twice in the last window; even windows keep those few.
Index window_rows(const Problem& problem, Index gate_width, Index window_bytes) {
  if (problem.training) return problem.rows;
  const Index windows =
      divide_up(problem.rows * problem.directions() * gate_width * size_of(problem.type), window_bytes);
  const Index slack = problem.batch_kind == BatchKind::packed ? problem.batch : 0;
  return std::min(problem.rows, round_up(divide_up(problem.rows, windows), problem.batch) + slack);
}

}  // namespace

ForwardPass::ForwardPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
                         const RecurrenceKernel& kernel)
    : LayerPass(runtime, problem, layer, offer),
      kernel_(kernel),
      window_rows_(window_rows(problem, gate_width_, runtime.properties().window_bytes)) {
  if (!offer.reads_input) {
    if (!problem.training) terms_ = Region(scratch_, problem.directions(), window_rows_, gate_width_, problem.type);
    input_terms_.emplace(runtime, problem, Pass::forward, window_rows_, input_width_,
                         (problem.training ? saved_ : terms_).stride());
  }
  workspace_ = scratch_.take(std::max(input_terms_ ? input_terms_->workspace_bytes() : 0, kernel.scratch_bytes()));
  kernel_scratch_ = window_rows_ == problem.rows ? workspace_ : scratch_.take(kernel.scratch_bytes());
}

// Moves to the most steps that follow the range's in its direction and fit in a window.
void ForwardPass::next_window(StepRange& range, const Batch& batch) const {
  const auto first_beyond = [&](Index rows) -> Index {
    if (batch.kind() != BatchKind::packed) return rows < 0 ? 0 : std::min(rows / batch.size(), batch.steps()) + 1;
    const auto offsets = batch.offsets();
    return std::upper_bound(offsets.begin(), offsets.end(), rows) - offsets.begin();
  };
  if (range.reversed) {
    range.end_step = range.first_step;
    range.first_step = static_cast<int>(first_beyond(batch.offset(range.end_step) - window_rows_ - 1));
  } else {
    range.first_step = range.end_step;
    range.end_step = static_cast<int>(first_beyond(batch.offset(range.first_step) + window_rows_) - 1);
  }
}

void ForwardPass::run(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  ForwardRecurrence recurrence = describe_forward(call, inputs, outputs);
  if (!input_terms_)
    return kernel_.run(recurrence, inputs.weights, advance(call.scratch, kernel_scratch_), call.stream);

  const Rows terms = problem_.training ? recurrence.saved : terms_.rows(call.scratch);
  recurrence.terms.pitch = terms.pitch;
  const int steps = recurrence.sequences.steps;
  for (int direction = 0; direction < problem_.directions(); ++direction) {
    StepRange& range = recurrence.ranges[direction];
    range.first_step = range.end_step = range.reversed ? steps : 0;
  }

  do {
    recurrence.concludes = true;
    for (int direction = 0; direction < problem_.directions(); ++direction) {
      StepRange& range = recurrence.ranges[direction];
      next_window(range, *inputs.batch);
      recurrence.concludes &= range.reversed ? range.first_step == 0 : range.end_step == steps;

      const Index first_row = std::min(inputs.batch->offset(range.first_step), problem_.rows - window_rows_);
      void* window = terms.data[direction];
      input_terms_->make_terms(advance(inputs.x, first_row * input_width_ * size_of(problem_.type)),
                               inputs.weights[direction].input, window, advance(call.scratch, workspace_), call.stream);
      // Kernels index by the rows of the whole batch.
      recurrence.terms.data[direction] = advance(window, -first_row * terms.pitch);
    }
    for (int layer = 1; layer < layers_; ++layer) {
      recurrence.ranges[layer].first_step = recurrence.ranges[0].first_step;
      recurrence.ranges[layer].end_step = recurrence.ranges[0].end_step;
    }
    kernel_.run(recurrence, inputs.weights, advance(call.scratch, kernel_scratch_), call.stream);
    recurrence.resumes = true;
  } while (!recurrence.concludes);
}

}  // namespace recurra::gpu
