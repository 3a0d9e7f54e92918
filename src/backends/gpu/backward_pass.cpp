#include "backends/gpu/batch_tables.hpp"
#include "backends/gpu/kernel_sources.hpp"
#include "backends/gpu/layer_pass.hpp"

namespace recurra::gpu {

BackwardPass::BackwardPass(Runtime& runtime, const Problem& problem, Index layer,
                           const Sweeper<Pass::backward>& sweeper)
    : LayerPass(runtime, problem, layer, sweeper.scratch_bytes()),
      sweeper_(sweeper),
      slot_width_((2 * cell_.gates - cell_.summed) * problem.hidden),
      gradients_(scratch_, problem.directions(), problem.rows, slot_width_ + problem.state_width() + problem.projection,
                 problem.type),
      bias_parts_(scratch_, problem.directions(), sweeper.bias_parts(), slot_width_, DataType::float64, false) {
  if (problem.bias) sum_bias_ = &load_kernel(runtime, bias_source(problem.type));
  // The padding of a later layer's input is the zeros that the layer before it wrote.
  if (problem.batch_kind == BatchKind::padded && layer == 0 && input_width_ > 0) {
    clear_padding_ = &load_kernel(runtime, clear_padding_source(problem.type));
    cleared_input_ = scratch_.take(problem.rows * input_width_ * size_of(problem.type));
  }

  Products products(runtime, problem);
  const Index rows = problem.rows;
  const Index hidden = problem.hidden;
  const Index width = problem.state_width();
  const Index stride = gradients_.stride();
  const auto over_rows = [&](Index height, Index columns, Index operand_stride) {
    return products.plan({height, columns, rows, transposed(stride), as_stored(operand_stride), columns});
  };
  dx_ = products.plan({rows, input_width_, gate_width_, as_stored(stride), as_stored(input_width_), input_width_});
  dinput_ = over_rows(gate_width_, input_width_, input_width_);
  dsummed_ = over_rows(cell_.summed * hidden, width, stride);
  dunsummed_ = over_rows((cell_.gates - cell_.summed) * hidden, width, stride);
  dprojection_ = over_rows(problem.projection, hidden, saved_.stride());
  workspace_ = scratch_.take(products.workspace_bytes());
}

void BackwardPass::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const Index width = problem_.state_width();
  BackwardRecurrence recurrence = {};
  describe(recurrence, call, inputs, {gradients.dhn, gradients.dcn}, {gradients.dh0, gradients.dc0});
  const Index state_bytes = width * size_of(problem_.type);
  void* h0 = const_cast<void*>(inputs.h0);
  recurrence.h0 = {{h0, advance(h0, problem_.batch * state_bytes)}, static_cast<int>(state_bytes)};
  recurrence.saved = saved_.rows(gradients.reserve);
  recurrence.y = side_by_side(gradients.y, problem_, width);
  recurrence.dy = side_by_side(gradients.dy, problem_, width);
  recurrence.dcell_states = side_by_side(gradients.dcell_states, problem_, problem_.hidden);
  recurrence.aligned = start_on_16_bytes(recurrence.h0, recurrence.y, recurrence.dy, recurrence.dcell_states);
  recurrence.gradients = gradients_.rows(call.scratch);
  for (int direction = 0; direction < problem_.directions(); ++direction) {
    
    recurrence.dbias[direction] = static_cast<double*>(bias_parts_.at(call.scratch, direction));
  }
  sweeper_.run(recurrence, inputs.weights, call.scratch, call.stream);
  multiply_out(call, inputs, gradients);
  sum_biases(call, gradients);
}

// The products cover the padding, where the gates' gradients are zero; but zero times NaN is NaN.
const void* BackwardPass::finite_input(const Call& call, const Inputs& inputs) const {
  if (clear_padding_ == nullptr) return inputs.x;
  const ClearPaddingArguments arguments = {sequences_of(call, inputs), inputs.x, advance(call.scratch, cleared_input_),
                                           static_cast<int>(input_width_)};
  clear_padding_->launch(plain_shape(problem_.rows * kLanes), &arguments, call.stream);
  return arguments.out;
}

void BackwardPass::multiply_out(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const auto multiply = [&](const auto& product, const void* a, const void* b, void* result, bool accumulate = false) {
    if (product && result != nullptr)
      product->run(a, b, result, accumulate, advance(call.scratch, workspace_), call.stream);
  };
  const bool reads_input = std::ranges::any_of(gradients.weights, [](const auto& out) { return out.input != nullptr; });
  const void* x = reads_input ? finite_input(call, inputs) : nullptr;
  const Index width = problem_.state_width();
  const Index summed_bytes = cell_.summed * problem_.hidden * width * size_of(problem_.type);

  for (int direction = 0; direction < problem_.directions(); ++direction) {
    const auto column = [&](Index index) { return gradients_.at(call.scratch, direction, index); };
    const WeightGradients& out = gradients.weights[direction];
    multiply(dx_, column(0), inputs.weights[direction].input, gradients.dx, direction > 0);
    multiply(dinput_, column(0), x, out.input);
    multiply(dsummed_, column(0), column(slot_width_), out.recurrent);
    multiply(dunsummed_, column(gate_width_), column(slot_width_), advance(out.recurrent, summed_bytes));
    multiply(dprojection_, column(slot_width_ + width),
             saved_.at(gradients.reserve, direction, cell_.saved * problem_.hidden), out.projection);
  }
}

void BackwardPass::sum_biases(const Call& call, const Gradients& gradients) const {
  if (sum_bias_ == nullptr) return;
  BiasArguments arguments = {narrow<int>(sweeper_.bias_parts(), "the number of partial sums"),
                             static_cast<int>(problem_.hidden),
                             cell_.gates,
                             cell_.summed,
                             {}};
  for (int direction = 0; direction < problem_.directions(); ++direction) {
    const WeightGradients& out = gradients.weights[direction];
    arguments.sides[direction] = {static_cast<double*>(bias_parts_.at(call.scratch, direction)), out.input_bias,
                                  out.recurrent_bias};
  }
  sum_bias_->launch({.blocks = static_cast<unsigned>(divide_up(slot_width_, kLanes)),
                     .planes = static_cast<unsigned>(problem_.directions()),
                     .threads = kBiasThreads,
                     .shared_bytes = kBiasThreads * sizeof(double)},
                    &arguments, call.stream);
}

}  // namespace recurra::gpu
