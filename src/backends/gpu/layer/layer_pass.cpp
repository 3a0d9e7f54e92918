#include "backends/gpu/layer/layer_pass.hpp"

#include "backends/gpu/layer/batch_tables.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {

std::vector<KernelSource> sources_around(const Problem& problem, const DeviceProperties& device) {
  std::vector<KernelSource> sources;
  if (problem.batch_kind != BatchKind::dense) sources.push_back(table_source());
  const Pass last = problem.training ? Pass::backward : Pass::forward;
  if (AlignedCopy::pays(problem.type, last, problem.rows, problem.input) ||
      AlignedCopy::pays(problem.type, last, problem.rows, problem.state_width())) {
    sources.push_back(copy_rows_source(problem.type));
  }
  // One large GEMM stands for all. Any that this misses is compiled when it is planned.
  const Index gates = round_up(counts_of(problem.cell).gates * problem.hidden, 4);
  const Index width =
      round_up(std::max(problem.input_width(problem.layers - 1), problem.training ? problem.state_width() : 0), 4);
  if (suits_float32_gemm({problem.rows, gates, width, as_stored(width), transposed(width), gates, problem.type,
                          problem.type, problem.tf32},
                         device)) {
    sources.push_back(float32_gemm_source(false, true));
    if (problem.training)
      sources.insert(sources.end(), {float32_gemm_source(false, false), float32_gemm_source(true, false)});
  }
  if (problem.drops()) sources.push_back(dropout_source(problem.type));
  if (problem.training) {
    sources.push_back(add_parts_source(problem.type));
    sources.push_back(transpose_source(problem.type));
    if (problem.batch_kind == BatchKind::padded) sources.push_back(clear_padding_source(problem.type));
  }
  return sources;
}

LayerPass::LayerPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer)
    : runtime_(runtime),
      problem_(problem),
      layers_(offer.layers),
      planes_(offer.layers * problem.directions()),
      cell_(counts_of(problem.cell)),
      input_width_(problem.input_width(layer)),
      gate_width_(cell_.gates * problem.hidden) {
  if (problem.training) {
    const Index blocks = cell_.saved + (problem.projection > 0 ? 1 : 0);
    saved_ = Region::side_by_side(reserve_, problem.directions(), problem.rows, blocks * problem.hidden, problem.type);
    // In the order that the stack gives layers that run one at a time, so that a reserve serves any plan of its
    // problem.
    inner_outputs_ = Region(reserve_, 0, problem.rows, problem.state_width(), problem.type, false);
    for (int above = 1; above < layers_; ++above) {
      inner_outputs_.add_plane(reserve_);
      saved_.add_plane(reserve_);
    }
  }

  // A kernel that reads x runs all steps in one launch, and carries no state.
  for (int state = 0; state < cell_.states && !offer.reads_input; ++state) {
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
    StepRange& range = recurrence.ranges[plane];
    range.first_step = 0;
    range.end_step = recurrence.sequences.steps;
    range.reversed = problem_.runs_reversed(plane % problem_.directions());
    for (int state = 0; state < cell_.states; ++state) {
      const Index width = state == 0 ? problem_.state_width() : problem_.hidden;
      const Index before = plane * problem_.batch * width * size_of(problem_.type);
      range.initial[state] = advance(initial.at(state), before);
      range.final[state] = advance(final.at(state), before);
      range.carried[state] = carried_.at(state).at(call.scratch, plane);
    }
  }
}

Rows LayerPass::of_top(const void* tensor, Index width) const {
  const int directions = problem_.directions();
  const Index bytes = width * size_of(problem_.type);
  Rows rows = {{}, narrow<int>(directions * bytes, "the size of a row")};
  for (int direction = 0; direction < directions; ++direction)
    rows.data[planes_ - directions + direction] = const_cast<void*>(advance(tensor, direction * bytes));
  return rows;
}

Rows LayerPass::outputs_of(const void* y, const void* reserve) const {
  Rows rows = of_top(y, problem_.state_width());
  for (int layer = 0; problem_.training && layer + 1 < layers_; ++layer)
    rows.data[layer] = inner_outputs_.at(reserve, layer);
  return rows;
}

ForwardRecurrence LayerPass::describe_forward(const Call& call, const Inputs& inputs, const Outputs& outputs) const {
  ForwardRecurrence recurrence = {};
  describe(recurrence, call, inputs, {inputs.h0, inputs.c0}, {outputs.hn, outputs.cn});
  recurrence.x = inputs.x;
  recurrence.input_width = static_cast<int>(input_width_);
  recurrence.saved = saved_.rows(outputs.reserve);
  recurrence.y = outputs_of(outputs.y, outputs.reserve);
  recurrence.cell_states = of_top(outputs.cell_states, problem_.hidden);
  recurrence.aligned = start_on_16_bytes(outputs.y, outputs.cell_states);
  for (int plane = 0; plane < planes_; ++plane) {
    recurrence.input_bias[plane] = inputs.weights[plane].input_bias;
    recurrence.recurrent_bias[plane] = inputs.weights[plane].recurrent_bias;
  }
  return recurrence;
}

}  // namespace recurra::gpu
