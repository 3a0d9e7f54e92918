#include "backends/gpu/layer/backward_in_turn.hpp"

namespace recurra::gpu {

BackwardInTurn::BackwardInTurn(Runtime& runtime, const Problem& problem, Index first_layer, const LoadedStage& stage)
    : LayerPass(runtime, problem, first_layer, stage.forward.offer),
      lowest_(runtime, problem, first_layer, stage.backward.offer, *stage.backward.kernel),
      inner_(runtime, problem, first_layer + 1, stage.inner_backward.offer, *stage.inner_backward.kernel),
      passes_scratch_(scratch_.take(std::max(lowest_.scratch_bytes(), inner_.scratch_bytes()))),
      inner_dy_(scratch_, std::min(2, layers_ - 1), problem.rows, problem.state_width(), problem.type, false) {}

void BackwardInTurn::run(const Call& call, const Inputs& inputs, const Gradients& gradients) const {
  const Rows y = outputs_of(gradients.y, gradients.reserve);
  const void* dy = gradients.dy;
  for (int layer = layers_ - 1; layer >= 0; --layer) {
    const LayerSlice slice(problem_, layer, 1);
    void* dx = layer > 0 ? inner_dy_.at(call.scratch, (layer - 1) % 2) : gradients.dx;
    (layer > 0 ? inner_ : lowest_)
        .run({call.stream, call.tables, advance(call.scratch, passes_scratch_)},
             slice.of(inputs, layer > 0 ? y.data[layer - 1] : inputs.x),
             slice.of(gradients, {.y = y.data[layer],
                                  .reserve = saved_.at(gradients.reserve, layer),
                                  .dy = dy,
                                  .dcell_states = layer + 1 == layers_ ? gradients.dcell_states : nullptr,
                                  .dx = dx}));
    dy = dx;
  }
}

}  // namespace recurra::gpu
