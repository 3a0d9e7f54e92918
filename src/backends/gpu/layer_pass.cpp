#include "backends/gpu/layer_pass.hpp"

#include "backends/gpu/batch_tables.hpp"

namespace recurra::gpu {

LayerPass::LayerPass(Runtime& runtime, const Problem& problem, Index layer, int layers)
    : runtime_(runtime),
      problem_(problem),
      planes_(layers * problem.directions()),
      cell_(counts_of(problem.cell)),
      input_width_(problem.input_width(layer)),
      gate_width_(cell_.gates * problem.hidden) {
  if (problem.training) {
    const Index blocks = cell_.saved + (problem.projection > 0 ? 1 : 0);
    saved_ = Region(reserve_, problem.directions(), problem.rows, blocks * problem.hidden, problem.type);
  }

  for (int state = 0; state < cell_.states; ++state) {
    carried_.at(state) = Region(scratch_, planes_, problem.batch, state == 0 ? problem.state_width() : problem.hidden,
                                accumulator_of(problem.type), false);
  }
}

void LayerPass::describe(Recurrence& recurrence, const Call& call, const Inputs& inputs,
                         std::array<const void*, 2> initial, std::array<void*, 2> final) const {
  recurrence.sequences = sequences_of(call, inputs);
  recurrence.hidden = static_cast<int>(problem_.hidden);
  recurrence.width = static_cast<int>(problem_.state_width());
  recurrence.cell_clip = problem_.cell_clip;
  recurrence.narrow_cell_clip = static_cast<float>(problem_.cell_clip);
  recurrence.resumes = false;
  recurrence.concludes = true;
  for (int plane = 0; plane < planes_; ++plane) {
    Sweep& sweep = recurrence.sweeps[plane];
    sweep.first_step = 0;
    sweep.end_step = recurrence.sequences.steps;
    sweep.reversed = problem_.runs_reversed(plane % problem_.directions());
    for (int state = 0; state < cell_.states; ++state) {
      const Index before = plane * problem_.batch * carried_.at(state).stride() * size_of(problem_.type);
      sweep.initial[state] = advance(initial.at(state), before);
      sweep.final[state] = advance(final.at(state), before);
      sweep.carried[state] = carried_.at(state).at(call.scratch, plane);
    }
  }
}

ForwardRecurrence LayerPass::describe_forward(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  ForwardRecurrence recurrence = {};
  describe(recurrence, call, inputs, {inputs.h0, inputs.c0}, {outputs.hn, outputs.cn});
  recurrence.saves = problem_.training;
  recurrence.y = side_by_side(outputs.y, problem_, problem_.state_width());
  recurrence.cell_states = side_by_side(outputs.cell_states, problem_, problem_.hidden);
  recurrence.aligned = start_on_16_bytes(recurrence.y, recurrence.cell_states);
  for (int plane = 0; plane < planes_; ++plane) {
    recurrence.input_bias[plane] = inputs.weights[plane].input_bias;
    recurrence.recurrent_bias[plane] = inputs.weights[plane].recurrent_bias;
  }
  return recurrence;
}

}  // namespace recurra::gpu
