#include "backends/gpu/layer_pass.hpp"

namespace recurra::gpu {
namespace {

// Inference works through windows of steps, so that its scratch does not grow with their number. The product has one
// shape, and covers some rows twice in the last window; even windows keep those few.
Index window_rows(const Problem& problem, Index gate_width, Index window_bytes) {
  if (problem.training) return problem.rows;
  const Index windows =
      divide_up(problem.rows * problem.directions() * gate_width * size_of(problem.type), window_bytes);
  const Index slack = problem.batch_kind == BatchKind::packed ? problem.batch : 0;
  return std::min(problem.rows, round_up(divide_up(problem.rows, windows), problem.batch) + slack);
}

}  // namespace

ForwardPass::ForwardPass(Runtime& runtime, const Problem& problem, Index layer, const Sweeper<Pass::forward>& sweeper)
    : LayerPass(runtime, problem, layer),
      sweeper_(sweeper),
      window_rows_(window_rows(problem, gate_width_, runtime.properties().window_bytes)),
      gates_(problem.training ? saved_
                              : Region(scratch_, problem.directions(), window_rows_, gate_width_, problem.type)),
      input_terms_(runtime, problem, Pass::forward, window_rows_, input_width_, gates_.stride()),
      workspace_(scratch_.take(std::max(input_terms_.workspace_bytes(), sweeper.scratch_bytes()))),
      sweeper_scratch_(window_rows_ == problem.rows ? workspace_ : scratch_.take(sweeper.scratch_bytes())) {}

// Moves to the most steps that follow the sweep's in its direction and fit in a window.
void ForwardPass::next_window(Sweep& sweep, const Batch& batch) const {
  const auto first_beyond = [&](Index rows) -> Index {
    if (batch.kind() != BatchKind::packed) return rows < 0 ? 0 : std::min(rows / batch.size(), batch.steps()) + 1;
    const auto offsets = batch.offsets();
    return std::upper_bound(offsets.begin(), offsets.end(), rows) - offsets.begin();
  };
  if (sweep.reversed) {
    sweep.end_step = sweep.first_step;
    sweep.first_step = static_cast<int>(first_beyond(batch.offset(sweep.end_step) - window_rows_ - 1));
  } else {
    sweep.first_step = sweep.end_step;
    sweep.end_step = static_cast<int>(first_beyond(batch.offset(sweep.first_step) + window_rows_) - 1);
  }
}

void ForwardPass::run(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  ForwardRecurrence recurrence = describe_forward(call, inputs, outputs);
  const Rows gates = gates_.rows(problem_.training ? outputs.reserve : call.scratch);
  recurrence.gates = gates;

  const int steps = recurrence.sequences.steps;
  for (int direction = 0; direction < problem_.directions(); ++direction) {
    Sweep& sweep = recurrence.sweeps[direction];
    sweep.first_step = sweep.end_step = sweep.reversed ? steps : 0;
  }

  do {
    recurrence.concludes = true;
    for (int direction = 0; direction < problem_.directions(); ++direction) {
      Sweep& sweep = recurrence.sweeps[direction];
      next_window(sweep, *inputs.batch);
      recurrence.concludes &= sweep.reversed ? sweep.first_step == 0 : sweep.end_step == steps;

      const Index first_row = std::min(inputs.batch->offset(sweep.first_step), problem_.rows - window_rows_);
      void* window = gates.data[direction];
      input_terms_.make_terms(advance(inputs.x, first_row * input_width_ * size_of(problem_.type)),
                              inputs.weights[direction].input, window, advance(call.scratch, workspace_), call.stream);
      // Kernels index by the rows of the whole batch.
      recurrence.gates.data[direction] = advance(window, -first_row * gates.pitch);
    }
    sweeper_.run(recurrence, inputs.weights, advance(call.scratch, sweeper_scratch_), call.stream);
    recurrence.resumes = true;
  } while (!recurrence.concludes);
}

}  // namespace recurra::gpu
