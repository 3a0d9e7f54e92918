// The backward pass of layers that ran forward at once, one layer after another.
#pragma once

#include "backends/gpu/layer/layer_pass.hpp"
#include "backends/gpu/layer/loaded_stage.hpp"

namespace recurra::gpu {

class BackwardInTurn : public LayerPass {
 public:
  BackwardInTurn(Runtime& runtime, const Problem& problem, Index first_layer, const LoadedStage& stage);
  void run(const Call& call, const Inputs& inputs, const Gradients& gradients) const;

 private:
  BackwardPass lowest_, inner_;
  Index passes_scratch_;
  Region inner_dy_;  // two, by turns
};

}  // namespace recurra::gpu
