#include "backends/gpu/layer/batch_tables.hpp"
#include "backends/gpu/layer/layer_pass.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {

GradientPass::GradientPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
                           const RecurrenceKernel& kernel, Index rows)
    : LayerPass(runtime, problem, layer, offer),
      kernel_(kernel),
      add_parts_(load_kernel(runtime, add_parts_source(problem.type))),
      by_windows_(offer.window_steps > 0),
      // Where every sequence has every step and no reset, the h that entered a step is simply y, a step earlier.
      keeps_previous_h_(by_windows_ || problem.resets || problem.batch_kind == BatchKind::padded ||
                        problem.rows != problem.steps * problem.batch),
      slot_width_((2 * cell_.gates - cell_.summed) * problem.hidden),
      gradients_(lay_out_gradients(rows)),
      dinput_(runtime, problem, gate_width_, input_width_, {rows, gradients_.stride(), input_width_}, {}, by_windows_,
              gates_adjoin() ? WeightGradient::Beside::left : WeightGradient::Beside::nothing),
      dinner_input_(runtime, problem, gate_width_, layers_ > 1 ? problem.state_width() : 0,
                    {rows, gradients_.stride(), problem.state_width()}, {}, by_windows_),
      dsummed_(plan_recurrent(cell_.summed, rows)),
      dunsummed_(plan_recurrent(cell_.gates - cell_.summed, rows)),
      dprojection_(runtime, problem, problem.projection, problem.hidden, {rows, gradients_.stride(), saved_.stride()},
                   {}, by_windows_),
      dx_(runtime, problem, Pass::backward, rows, input_width_, gradients_.stride(), gates_adjoin()),
      bias_parts_(scratch_, planes_, kernel.bias_parts(), slot_width_, DataType::float64, false) {
  // The padding of a later layer's input is the zeros that the layer before it wrote.
  if (problem.batch_kind == BatchKind::padded && layer == 0 && input_width_ > 0) {
    clear_padding_ = &load_kernel(runtime, clear_padding_source(problem.type));
    cleared_input_ = scratch_.take(problem.rows * input_width_ * size_of(problem.type));
  }
}

Region GradientPass::lay_out_gradients(Index rows) {
  const Index columns = slot_width_ + problem_.projection + (keeps_previous_h_ ? problem_.state_width() : 0);
  if (problem_.directions() == 2) return Region::side_by_side(scratch_, 2, rows, columns, problem_.type);
  return {scratch_, planes_, rows, columns, problem_.type};
}

Index GradientPass::workspace_bytes() const {
  return std::max({dx_.workspace_bytes(), dinput_.workspace_bytes(), dinner_input_.workspace_bytes(),
                   dsummed_.workspace_bytes(), dunsummed_.workspace_bytes(), dprojection_.workspace_bytes()});
}

WeightGradient GradientPass::plan_recurrent(int gates, Index rows) const {
  const Index height = gates * problem_.hidden;
  const Index width = problem_.state_width();
  const Index stride = gradients_.stride();
  if (keeps_previous_h_) {
    const auto beside = problem_.directions() == 2 ? WeightGradient::Beside::both : WeightGradient::Beside::nothing;
    return {runtime_, problem_, height, width, {rows, stride, stride}, {}, by_windows_, beside};
  }
  return {runtime_,
          problem_,
          height,
          width,
          {rows - problem_.batch, stride, problem_.output_width()},
          {problem_.batch, stride, width}};
}

BackwardRecurrence GradientPass::describe_backward(const Call& call, const Inputs& inputs,
                                                   const Gradients& gradients) const {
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
  return recurrence;
}

// The GEMMs cover the padding, where the gates' gradients are zero; but zero times NaN is NaN.
const void* GradientPass::finite_input(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  if (std::ranges::none_of(gradients.weights, [](const auto& out) { return out.input != nullptr; })) return nullptr;
  if (clear_padding_ == nullptr) return inputs.x;
  const ClearPaddingArguments arguments = {sequences_of(call, inputs), inputs.x, advance(call.scratch, cleared_input_),
                                           static_cast<int>(input_width_)};
  clear_padding_->launch(elementwise_shape(problem_.rows * kRowThreads), &arguments, call.stream);
  return arguments.out;
}

void GradientPass::sum_biases(const Call& call, const Gradients& gradients) const {
  Sums sums(add_parts_, call.stream);
  sum_biases(call, gradients, sums);
}

void GradientPass::sum_biases(const Call& call, const Gradients& gradients, Sums& sums) const {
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
  if (problem_.bias) sums.add(arguments, planes_);
  sums.launch();
}

}  // namespace recurra::gpu
