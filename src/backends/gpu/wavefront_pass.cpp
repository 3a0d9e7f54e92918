#include "backends/gpu/wavefront_pass.hpp"

namespace recurra::gpu {

WavefrontPass::WavefrontPass(Runtime& runtime, const Problem& problem, Index first_layer, const Choice& choice,
                             const Sweeper<Pass::forward>& sweeper)
    : LayerPass(runtime, problem, first_layer, choice.layers),
      sweeper_(sweeper),
      window_steps_(choice.window_steps),
      gates_(scratch_, planes_, window_steps_ * problem.batch, gate_width_, problem.type),
      inner_outputs_(scratch_, planes_ - 1, window_steps_ * problem.batch, problem.state_width(), problem.type, false),
      first_terms_(runtime, problem, Pass::forward, window_steps_ * problem.batch, input_width_, gates_.stride()),
      inner_terms_(runtime, problem, Pass::forward, window_steps_ * problem.batch, problem.state_width(),
                   gates_.stride()),
      sweeper_scratch_(scratch_.take(sweeper.scratch_bytes())),
      workspace_(scratch_.take(std::max(first_terms_.workspace_bytes(), inner_terms_.workspace_bytes()))) {}

void WavefrontPass::run(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  const int last = planes_ - 1;
  ForwardRecurrence recurrence = describe_forward(call, inputs, outputs);
  recurrence.gates = gates_.rows(call.scratch);
  recurrence.y.data[last] = outputs.y;
  recurrence.cell_states = {{}, recurrence.cell_states.pitch};
  recurrence.cell_states.data[last] = outputs.cell_states;

  const Index windows = divide_up(problem_.steps, window_steps_);
  for (Index launch = 0; launch < windows + last; ++launch) {
    for (int layer = 0; layer <= last; ++layer) {
      // A layer that has not begun, or has ended, runs no steps, and only carries its state along.
      Sweep& sweep = recurrence.sweeps[layer];
      sweep.first_step = sweep.end_step = 0;
      const Index done = launch - layer;
      if (done < 0 || done >= windows) continue;
      const Index first_step = (sweep.reversed ? windows - 1 - done : done) * window_steps_;
      sweep.first_step = static_cast<int>(first_step);
      sweep.end_step = static_cast<int>(std::min(problem_.steps, first_step + window_steps_));

      // The products have one shape. In a short window, the first starts early, and the others end in unused rows.
      const Index first_row = first_step * problem_.batch;
      const Index terms_row =
          layer > 0 ? first_row : std::min(first_row, problem_.rows - window_steps_ * problem_.batch);
      const void* x = layer > 0 ? inner_outputs_.at(call.scratch, layer - 1)
                                : advance(inputs.x, terms_row * input_width_ * size_of(problem_.type));
      void* terms = gates_.at(call.scratch, layer);
      (layer > 0 ? inner_terms_ : first_terms_)
          .make_terms(x, inputs.weights[layer].input, terms, advance(call.scratch, workspace_), call.stream);

      // Kernels index by the rows of the whole batch.
      recurrence.gates.data[layer] = advance(terms, -terms_row * recurrence.gates.pitch);
      if (layer < last)
        recurrence.y.data[layer] = advance(inner_outputs_.at(call.scratch, layer), -first_row * recurrence.y.pitch);
    }
    recurrence.resumes = launch > 0;
    recurrence.concludes = launch + 1 == windows + last;
    sweeper_.run(recurrence, inputs.weights, advance(call.scratch, sweeper_scratch_), call.stream);
  }
}

}  // namespace recurra::gpu
