#include "backends/gpu/layer/wavefront_pass.hpp"

namespace recurra::gpu {

WavefrontPass::WavefrontPass(Runtime& runtime, const Problem& problem, Index first_layer, const Offer& offer,
                             const RecurrenceKernel& kernel)
    : LayerPass(runtime, problem, first_layer, offer),
      kernel_(kernel),
      window_steps_(offer.window_steps),
      terms_(scratch_, planes_, window_steps_ * problem.batch, gate_width_, problem.type),
      window_outputs_(scratch_, problem.training ? 0 : planes_ - 1, window_steps_ * problem.batch,
                      problem.state_width(), problem.type, false),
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

      // The GEMMs have one shape. In a short window, one starts early, or ends in unused rows.
      const Index first_row = first_step * problem_.batch;
      const bool is_windowed = layer > 0 && !problem_.training;
      const Index terms_row =
          is_windowed ? first_row : std::min(first_row, problem_.rows - window_steps_ * problem_.batch);
      const void* x = layer > 0 ? advance(recurrence.y.data[layer - 1], terms_row * recurrence.y.pitch)
                                : advance(inputs.x, terms_row * input_width_ * size_of(problem_.type));
      if (is_windowed) x = window_outputs_.at(call.scratch, layer - 1);
      void* terms = terms_.at(call.scratch, layer);
      (layer > 0 ? inner_terms_ : first_terms_)
          .make_terms(x, inputs.weights[layer].input, terms, advance(call.scratch, workspace_), call.stream);

      // Kernels index by the rows of the whole batch.
      recurrence.terms.data[layer] = advance(terms, -terms_row * recurrence.terms.pitch);
      if (layer < last && !problem_.training)
        recurrence.y.data[layer] = advance(window_outputs_.at(call.scratch, layer), -first_row * recurrence.y.pitch);
    }
    recurrence.resumes = launch > 0;
    recurrence.concludes = launch + 1 == windows + last;
    kernel_.run(recurrence, inputs.weights, advance(call.scratch, kernel_scratch_), call.stream);
  }
}

BackwardWavefront::BackwardWavefront(Runtime& runtime, const Problem& problem, Index first_layer, const Offer& offer,
                                     const RecurrenceKernel& kernel)
    : GradientPass(runtime, problem, first_layer, offer, kernel, offer.window_steps * problem.batch),
      window_steps_(offer.window_steps),
      window_dy_(scratch_, planes_ - 1, window_steps_ * problem.batch, problem.state_width(), problem.type, false),
      inner_dx_(runtime, problem, Pass::backward, window_steps_ * problem.batch, problem.state_width(),
                gradients_.stride()),
      kernel_scratch_(scratch_.take(kernel.scratch_bytes())),
      workspace_(scratch_.take(std::max(workspace_bytes(), inner_dx_.workspace_bytes()))) {
  for (int layer = 0; layer < planes_; ++layer) {
    parts_.at(layer) = {scratch_.take((layer > 0 ? dinner_input_ : dinput_).parts_bytes()),
                        scratch_.take(dsummed_.parts_bytes()), scratch_.take(dunsummed_.parts_bytes()),
                        scratch_.take(dprojection_.parts_bytes())};
  }
}

void BackwardWavefront::add_weight_gradients(const Call& call, int layer, const WeightGradients& out, const void* x,
                                             const void* saved, bool is_first, bool is_last) const {
  const Index element = size_of(problem_.type);
  const void* previous_h = gradients_.at(call.scratch, layer, slot_width_ + problem_.projection);
  const auto add = [&](int index, const WeightGradient& gradient, Index column, const void* right, void* result) {
    if (result == nullptr) return;
    void* parts = advance(call.scratch, parts_.at(layer).at(index));
    gradient.add({gradients_.at(call.scratch, layer, column), right}, parts, is_first,
                 advance(call.scratch, workspace_), call.stream);
    if (is_last) gradient.finish(parts, result, call.stream);
  };
  add(0, layer > 0 ? dinner_input_ : dinput_, 0, x, out.input);
  add(1, dsummed_, 0, previous_h, out.recurrent);
  add(2, dunsummed_, gate_width_, previous_h,
      advance(out.recurrent, cell_.summed * problem_.hidden * problem_.state_width() * element));
  add(3, dprojection_, slot_width_, advance(saved, cell_.saved * problem_.hidden * element), out.projection);
}

// The GEMMs have one shape, so the first window alone may be short. Its GEMMs run on into zeros, and into rows of dx
// that the next window writes again.
void BackwardWavefront::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  BackwardRecurrence recurrence = describe_backward(call, inputs, gradients);
  const int last = planes_ - 1;
  const Index steps = problem_.steps, windows = divide_up(steps, window_steps_),
              slack = windows * window_steps_ - steps;
  const Index x_pitch = input_width_ * size_of(problem_.type), pitch = recurrence.gradients.pitch;
  const bool ascends = recurrence.ranges[0].reversed;
  const void* x = finite_input(call, inputs, gradients);
  void* workspace = advance(call.scratch, workspace_);
  const auto first_row = [&](Index window) {
    const Index turn = std::max<Index>(0, window * window_steps_ - slack);
    return (ascends ? turn : steps - turn - window_steps_) * problem_.batch;
  };

  for (Index launch = 0; launch < windows + last; ++launch) {
    for (int layer = 0; layer <= last; ++layer) {
      const Index window = launch - (last - layer);
      const Index begin = std::clamp<Index>(window * window_steps_ - slack, 0, steps);
      const Index end = std::clamp<Index>((window + 1) * window_steps_ - slack, 0, steps);
      recurrence.ranges[layer].first_step = static_cast<int>(ascends ? begin : steps - end);
      recurrence.ranges[layer].end_step = static_cast<int>(ascends ? end : steps - begin);
      void* dgates = gradients_.at(call.scratch, layer);
      if (window == 0 && slack > 0) runtime_.zero(dgates, window_steps_ * problem_.batch * pitch, call.stream);
      // Kernels index by the rows of the whole batch.
      recurrence.gradients.data[layer] = advance(dgates, -first_row(window) * pitch);
      if (layer < last)
        recurrence.dy.data[layer] =
            advance(window_dy_.at(call.scratch, layer), -first_row(window) * recurrence.dy.pitch);
    }
    recurrence.resumes = launch > 0;
    recurrence.concludes = launch + 1 == windows + last;
    kernel_.run(recurrence, inputs.weights, advance(call.scratch, kernel_scratch_), call.stream);

    for (int layer = 0; layer <= last; ++layer) {
      const Index window = launch - (last - layer), row = first_row(window);
      if (window < 0 || window >= windows) continue;
      void* dx = layer > 0 ? window_dy_.at(call.scratch, layer - 1) : advance(gradients.dx, row * x_pitch);
      (layer > 0 ? inner_dx_ : dx_)
          .make_dx(gradients_.at(call.scratch, layer), inputs.weights[layer].input, dx, false, workspace, call.stream);
      add_weight_gradients(
          call, layer, gradients.weights[layer],
          layer > 0 ? advance(recurrence.y.data[layer - 1], row * recurrence.y.pitch) : advance(x, row * x_pitch),
          advance(recurrence.saved.data[layer], row * recurrence.saved.pitch), window == 0, window + 1 == windows);
    }
  }
  sum_biases(call, gradients);
}

}  // namespace recurra::gpu
