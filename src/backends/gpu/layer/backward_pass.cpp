#include "backends/gpu/layer/layer_pass.hpp"

namespace recurra::gpu {
namespace {

// Where a plane's run of a gradient writes. The first plane's run of a joined one writes for both.
std::array<void*, 2> results_of(const WeightGradient& gradient, std::span<const WeightGradients> out,
                                void* WeightGradients::*matrix, int plane, Index offset = 0) {
  const auto of = [&](int which) { return advance(out[which].*matrix, offset); };
  if (gradient.directions() == 1) return {of(plane), nullptr};
  return plane == 0 ? std::array{of(0), of(1)} : std::array<void*, 2>{};
}

}  // namespace

BackwardPass::BackwardPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
                           const RecurrenceKernel& kernel)
    : GradientPass(runtime, problem, layer, offer, kernel, problem.rows),
      workspace_bytes_(plan_workspace()),
      workspace_(scratch_.take(workspace_bytes_)) {}

// Small matrices get the room to keep all their parts for one launch. Large ones would push each other's out of the
// cache.
Index BackwardPass::plan_workspace() const {
  constexpr Index small = 4 << 20;
  Index all = 0;
  for (const WeightGradient* each : {&dinput_, &dinner_input_, &dsummed_, &dunsummed_, &dprojection_})
    all += planes_ * each->workspace_bytes();
  return std::max({kernel_.scratch_bytes(), workspace_bytes(), std::min(all, small)});
}

void BackwardPass::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const BackwardRecurrence recurrence = describe_backward(call, inputs, gradients);
  void* workspace = advance(call.scratch, workspace_);
  kernel_.run(recurrence, inputs.weights, workspace, call.stream);

  Sums sums(add_parts_, call.stream, workspace, workspace_bytes_);
  make_dx(recurrence.gradients, inputs.weights, gradients.dx, workspace, sums);
  const void* x = finite_input(call, inputs, gradients);
  for (int plane = 0; plane < planes_; ++plane) {
    const void* dgates = recurrence.gradients.data[plane];
    const WeightGradients& out = gradients.weights[plane];
    if (plane < problem_.directions()) {
      dinput_.run({dgates, x}, {}, results_of(dinput_, gradients.weights, &WeightGradients::input, plane), sums);
    } else {
      dinner_input_.run({dgates, recurrence.y.data[plane - 1]}, {}, {out.input}, sums);
    }
    sum_recurrent(recurrence, plane, gradients.weights, sums);
    dprojection_.run({gradients_.at(call.scratch, plane, slot_width_),
                      saved_.at(gradients.reserve, plane, cell_.saved * problem_.hidden)},
                     {}, {out.projection}, sums);
  }
  sum_biases(call, gradients, sums);
}

void BackwardPass::make_dx(const Rows& dgates, std::span<const Weights> weights, void* dx, void* workspace,
                           Sums& sums) const {
  if (dx == nullptr) return;
  const int directions = problem_.directions();
  if (Sums::takes_product(runtime_.properties(), problem_.rows, input_width_, directions * gate_width_)) {
    MatrixSum sum = {};
    sum.result = dx;
    sum.height = static_cast<int>(problem_.rows);
    sum.width = static_cast<int>(input_width_);
    for (int plane = 0; plane < directions; ++plane) {
      sum.products[plane] = {dgates.data[plane],
                             weights[plane].input,
                             static_cast<int>(gate_width_),
                             static_cast<int>(gradients_.stride()),
                             1,
                             sum.width};
    }
    return sums.add(sum);
  }
  for (int plane = 0; plane < directions; plane += dx_.directions())
    dx_.make_dx(dgates.data[plane], weights[plane].input, dx, plane > 0, workspace, sums.stream(),
                weights.back().input);
}

void BackwardPass::sum_recurrent(const BackwardRecurrence& recurrence, int plane, std::span<const WeightGradients> out,
                                 Sums& sums) const {
  const auto gradients_at = [&](Index row, Index column) {
    return advance(recurrence.gradients.data[plane],
                   row * recurrence.gradients.pitch + column * size_of(problem_.type));
  };
  // In rows: where the plane's first step lies, where its later ones begin, and where the outputs before those do.
  const bool reversed = recurrence.ranges[plane].reversed;
  const Index first = reversed ? problem_.rows - problem_.batch : 0;
  const Index later = reversed || keeps_previous_h_ ? 0 : problem_.batch;
  const Index earlier = reversed ? problem_.batch : 0;
  const void* previous_h = keeps_previous_h_ ? gradients_at(0, slot_width_ + problem_.projection)
                                             : advance(recurrence.y.data[plane], earlier * recurrence.y.pitch);
  const auto sum = [&](const WeightGradient& gates, Index column, Index offset) {
    gates.run({gradients_at(later, column), previous_h}, {gradients_at(first, column), recurrence.h0.data[plane]},
              results_of(gates, out, &WeightGradients::recurrent, plane, offset), sums);
  };
  sum(dsummed_, 0, 0);
  sum(dunsummed_, gate_width_, cell_.summed * problem_.hidden * recurrence.h0.pitch);
}

}  // namespace recurra::gpu
