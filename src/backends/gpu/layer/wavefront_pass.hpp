// Inference of several one-way layers at once. Time is cut into windows, and each launch runs every layer on the window
// that the layer below it has just finished.
#pragma once

#include "backends/gpu/layer/layer_pass.hpp"

namespace recurra::gpu {

class WavefrontPass : public LayerPass {
 public:
  // For a batch that is not packed.
  WavefrontPass(Runtime& runtime, const Problem& problem, Index first_layer, const Offer& offer,
                const RecurrenceKernel& kernel);
  void run(const Call& call, const Inputs& inputs, const Outputs& outputs) const;

 private:
  const RecurrenceKernel& kernel_;
  Index window_steps_;
  Region terms_;           // a window for each layer
  Region window_outputs_;  // a window for each but the last
  InputGemm first_terms_, inner_terms_;
  Index kernel_scratch_;
  Index workspace_;
};

}  // namespace recurra::gpu
