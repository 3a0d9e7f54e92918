#include "backends/gpu/layer/wavefront_pass.hpp"

namespace recurra::gpu {

WavefrontPass::WavefrontPass(Runtime& runtime, const Problem& problem, Index first_layer, const Offer& offer,
                             const RecurrenceKernel& kernel)
    : LayerPass(runtime, problem, first_layer, offer),
      kernel_(kernel),
      window_steps_(offer.window_steps),
      terms_(scratch_, planes_, window_steps_ * problem.batch, gate_width_, problem.type),
      window_outputs_(scratch_, planes_ - 1, window_steps_ * problem.batch, problem.state_width(), problem.type, false),
      first_terms_(runtime, problem, Pass::forward, window_steps_ * problem.batch, input_width_, terms_.stride()),
      inner_terms_(runtime, problem, Pass::forward, window_steps_ * problem.batch, problem.state_width(),
                   terms_.stride()),
      kernel_scratch_(scratch_.take(kernel.scratch_bytes())),
      workspace_(scratch_.take(std::max(first_terms_.workspace_bytes(), inner_terms_.workspace_bytes()))) {}

void WavefrontPass::run(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  const int last = planes_ - 1;
  ForwardRecurrence recurrence = describe_forward(call, inputs, outputs);
  recurrence.terms = terms_.rows(call.scratch);

  const Index windows = divide_up(problem_.steps, window_steps_);
  for (Index launch = 0; launch < windows + last; ++launch) {
    for (int layer = 0; layer <= last; ++layer) {
      // A layer that has not begun, or has ended, runs no steps, and only carries its state along.
      StepRange& range = recurrence.ranges[layer];
      range.first_step = range.end_step = 0;
      const Index done = launch - layer;
      if (done < 0 || done >= windows) continue;
      const Index first_step = (range.reversed ? windows - 1 - done : done) * window_steps_;
      range.first_step = static_cast<int>(first_step);
      range.end_step = static_cast<int>(std::min(problem_.steps, first_step + window_steps_));

      // The GEMMs have one shape. In a short window, the first starts early, and the others end in unused rows.
      const Index first_row = first_step * problem_.batch;
      const Index terms_row =
          layer > 0 ? first_row : std::min(first_row, problem_.rows - window_steps_ * problem_.batch);
      const void* x = layer > 0 ? window_outputs_.at(call.scratch, layer - 1)
                                : advance(inputs.x, terms_row * input_width_ * size_of(problem_.type));
      void* terms = terms_.at(call.scratch, layer);
      (layer > 0 ? inner_terms_ : first_terms_)
          .make_terms(x, inputs.weights[layer].input, terms, advance(call.scratch, workspace_), call.stream);

      // Kernels index by the rows of the whole batch.
      recurrence.terms.data[layer] = advance(terms, -terms_row * recurrence.terms.pitch);
      if (layer < last)
        recurrence.y.data[layer] = advance(window_outputs_.at(call.scratch, layer), -first_row * recurrence.y.pitch);
    }
    recurrence.resumes = launch > 0;
    recurrence.concludes = launch + 1 == windows + last;
    kernel_.run(recurrence, inputs.weights, advance(call.scratch, kernel_scratch_), call.stream);
  }
}

}  // namespace recurra::gpu
