// The forward pass of a call of one step, in one launch for each layer.
#pragma once

#include "backends/gpu/layer_pass.hpp"

namespace recurra::gpu {

class SingleStepPass : public LayerPass {
 public:
  SingleStepPass(Runtime& runtime, const Problem& problem, Index layer);
  [[nodiscard]] static Index scratch_bytes() { return 0; }  // one launch carries no state, and spares an allocation
  void run(const Call& call, const Inputs& inputs, const Outputs& outputs) const;

 private:
  const Kernel& kernel_;
  LaunchShape shape_;
};

}  // namespace recurra::gpu
