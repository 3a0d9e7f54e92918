#include "backends/gpu/layer/layer_pass.hpp"

namespace recurra::gpu {

BackwardPass::BackwardPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
                           const RecurrenceKernel& kernel)
    : GradientPass(runtime, problem, layer, offer, kernel, problem.rows),
      workspace_(scratch_.take(std::max(kernel.scratch_bytes(), workspace_bytes()))) {}

void BackwardPass::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const BackwardRecurrence recurrence = describe_backward(call, inputs, gradients);
  void* workspace = advance(call.scratch, workspace_);
  kernel_.run(recurrence, inputs.weights, workspace, call.stream);

  const void* x = finite_input(call, inputs, gradients);
  for (int plane = 0; plane < planes_; ++plane) {
    const void* dgates = gradients_.at(call.scratch, plane);
    const WeightGradients& out = gradients.weights[plane];
    if (plane < problem_.directions()) {
      dx_.make_dx(dgates, inputs.weights[plane].input, gradients.dx, plane > 0, workspace, call.stream);
      dinput_.run({dgates, x}, {}, out.input, workspace, call.stream);
    } else {
      dinner_input_.run({dgates, recurrence.y.data[plane - 1]}, {}, out.input, workspace, call.stream);
    }
    sum_recurrent(call, recurrence, plane, out.recurrent);
    dprojection_.run({gradients_.at(call.scratch, plane, slot_width_),
                      saved_.at(gradients.reserve, plane, cell_.saved * problem_.hidden)},
                     {}, out.projection, workspace, call.stream);
  }
  sum_biases(call, gradients);
}

void BackwardPass::sum_recurrent(const Call& call, const BackwardRecurrence& recurrence, int plane,
                                 void* result) const {
  // In rows: where the plane's first step lies, where its later ones begin, and where the outputs before those do.
  const bool reversed = recurrence.ranges[plane].reversed;
  const Index first = reversed ? problem_.rows - problem_.batch : 0;
  const Index later = reversed || keeps_previous_h_ ? 0 : problem_.batch;
  const Index earlier = reversed ? problem_.batch : 0;
  const void* previous_h = keeps_previous_h_ ? gradients_.at(call.scratch, plane, slot_width_ + problem_.projection)
                                             : advance(recurrence.y.data[plane], earlier * recurrence.y.pitch);
  const auto sum = [&](const WeightGradient& gates, Index column, void* out) {
    const void* top = gradients_.at(call.scratch, plane, column);
    const Index pitch = recurrence.gradients.pitch;
    gates.run({advance(top, later * pitch), previous_h}, {advance(top, first * pitch), recurrence.h0.data[plane]}, out,
              advance(call.scratch, workspace_), call.stream);
  };
  sum(dsummed_, 0, result);
  sum(dunsummed_, gate_width_, advance(result, cell_.summed * problem_.hidden * recurrence.h0.pitch));
}

}  // namespace recurra::gpu
