// Several one-way layers at once. Time is cut into windows, and each launch runs every layer on the window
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

// The highest layer leads. The gates' gradients exist for a window at a time, so the weights' are added up as they
// come.
class BackwardWavefront : public GradientPass {
 public:
  BackwardWavefront(Runtime& runtime, const Problem& problem, Index first_layer, const Offer& offer,
                    const RecurrenceKernel& kernel);
  void run(const Call& call, const Inputs& inputs, const Gradients& gradients) const;

 private:
  // Adds a window's share to each of a layer's matrices that is wanted. `x` and `saved` are its rows of that window.
  void add_weight_gradients(const Call& call, int layer, const WeightGradients& out, const void* x, const void* saved,
                            bool is_first, bool is_last) const;

  Index window_steps_;
  Region window_dy_;  // of all layers but the highest
  InputGemm inner_dx_;
  std::array<std::array<Index, 4>, kMostPlanes> parts_{};
  Index kernel_scratch_;
  Index workspace_;
};

}  // namespace recurra::gpu
