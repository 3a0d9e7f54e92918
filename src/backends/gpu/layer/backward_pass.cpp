#include "backends/gpu/layer/batch_tables.hpp"
#include "backends/gpu/layer/layer_pass.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {

BackwardPass::BackwardPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
                           const RecurrenceKernel& kernel)
    : LayerPass(runtime, problem, layer, offer),
      kernel_(kernel),
      // Where every sequence has every step and no reset, the h that entered a step is simply y, a step earlier.
      keeps_previous_h_(problem.resets || problem.batch_kind == BatchKind::padded ||
                        problem.rows != problem.steps * problem.batch),
      slot_width_((2 * cell_.gates - cell_.summed) * problem.hidden),
      gradients_(scratch_, planes_, problem.rows,
                 slot_width_ + problem.projection + (keeps_previous_h_ ? problem.state_width() : 0), problem.type),
      bias_parts_(scratch_, planes_, kernel.bias_parts(), slot_width_, DataType::float64, false),
      dinput_(runtime, problem, gate_width_, input_width_, {problem.rows, gradients_.stride(), input_width_}, {}),
      dinner_input_(runtime, problem, gate_width_, layers_ > 1 ? problem.state_width() : 0,
                    {problem.rows, gradients_.stride(), problem.state_width()}, {}),
      dsummed_(plan_recurrent(cell_.summed)),
      dunsummed_(plan_recurrent(cell_.gates - cell_.summed)),
      dprojection_(runtime, problem, problem.projection, problem.hidden,
                   {problem.rows, gradients_.stride(), saved_.stride()}, {}),
      dx_(runtime, problem, Pass::backward, problem.rows, input_width_, gradients_.stride()) {
  if (problem.bias) sum_bias_ = &load_kernel(runtime, bias_source(problem.type));
  // The padding of a later layer's input is the zeros that the layer before it wrote.
  if (problem.batch_kind == BatchKind::padded && layer == 0 && input_width_ > 0) {
    clear_padding_ = &load_kernel(runtime, clear_padding_source(problem.type));
    cleared_input_ = scratch_.take(problem.rows * input_width_ * size_of(problem.type));
  }
  workspace_ = scratch_.take(std::max({kernel.scratch_bytes(), dx_.workspace_bytes(), dinput_.workspace_bytes(),
                                       dinner_input_.workspace_bytes(), dsummed_.workspace_bytes(),
                                       dunsummed_.workspace_bytes(), dprojection_.workspace_bytes()}));
}

WeightGradient BackwardPass::plan_recurrent(int gates) const {
  const Index height = gates * problem_.hidden;
  const Index width = problem_.state_width();
  const Index stride = gradients_.stride();
  if (keeps_previous_h_) return {runtime_, problem_, height, width, {problem_.rows, stride, stride}, {}};
  return {runtime_,
          problem_,
          height,
          width,
          {problem_.rows - problem_.batch, stride, problem_.output_width()},
          {problem_.batch, stride, width}};
}

void BackwardPass::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const Index width = problem_.state_width();
  const Index state_bytes = width * size_of(problem_.type);
  BackwardRecurrence recurrence = {};
  describe(recurrence, call, inputs, {gradients.dhn, gradients.dcn}, {gradients.dh0, gradients.dc0});
  recurrence.h0 = {{}, static_cast<int>(state_bytes)};
  recurrence.saved = saved_.rows(gradients.reserve);
  recurrence.y = outputs_of(gradients.y, gradients.reserve);
  recurrence.dy = of_top(gradients.dy, width);
  recurrence.dcell_states = of_top(gradients.dcell_states, problem_.hidden);
  recurrence.aligned = start_on_16_bytes(inputs.h0, gradients.y, gradients.dy, gradients.dcell_states);
  recurrence.gradients = gradients_.rows(call.scratch);
  recurrence.keeps_previous_h = keeps_previous_h_;
  for (int plane = 0; plane < planes_; ++plane) {
    recurrence.h0.data[plane] = const_cast<void*>(advance(inputs.h0, plane * problem_.batch * state_bytes));
    recurrence.dbias[plane] = static_cast<double*>(bias_parts_.at(call.scratch, plane));
  }
  void* workspace = advance(call.scratch, workspace_);
  kernel_.run(recurrence, inputs.weights, workspace, call.stream);

  const bool reads_input = std::ranges::any_of(gradients.weights, [](const auto& out) { return out.input != nullptr; });
  const void* x = reads_input ? finite_input(call, inputs) : nullptr;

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

// The GEMMs cover the padding, where the gates' gradients are zero; but zero times NaN is NaN.
const void* BackwardPass::finite_input(const Call& call, const Inputs& inputs) const {
  if (clear_padding_ == nullptr) return inputs.x;
  const ClearPaddingArguments arguments = {sequences_of(call, inputs), inputs.x, advance(call.scratch, cleared_input_),
                                           static_cast<int>(input_width_)};
  clear_padding_->launch(elementwise_shape(problem_.rows * kRowThreads), &arguments, call.stream);
  return arguments.out;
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

void BackwardPass::sum_biases(const Call& call, const Gradients& gradients) const {
  if (sum_bias_ == nullptr) return;
  BiasArguments arguments = {narrow<int>(kernel_.bias_parts(), "the number of partial sums"),
                             static_cast<int>(problem_.hidden),
                             cell_.gates,
                             cell_.summed,
                             {}};
  for (int plane = 0; plane < planes_; ++plane) {
    const WeightGradients& out = gradients.weights[plane];
    arguments.sides[plane] = {static_cast<double*>(bias_parts_.at(call.scratch, plane)), out.input_bias,
                              out.recurrent_bias};
  }
  sum_bias_->launch({.blocks = static_cast<unsigned>(divide_up(slot_width_, kRowThreads)),
                     .planes = static_cast<unsigned>(planes_),
                     .threads = kBiasThreads,
                     .shared_bytes = kBiasThreads * sizeof(double)},
                    &arguments, call.stream);
}

}  // namespace recurra::gpu
