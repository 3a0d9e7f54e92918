// The two passes of one layer: the library's products over all rows, around a strategy's recurrence.
#pragma once

#include "backends/backend.hpp"
#include "backends/gpu/input_product.hpp"
#include "backends/gpu/row_sum.hpp"
#include "backends/gpu/sweeper.hpp"

namespace recurra::gpu {

// What the passes share: the layout of the reserve, and the states at both ends of a sweep.
class LayerPass {
 public:
  [[nodiscard]] Index scratch_bytes() const { return scratch_.size(); }
  [[nodiscard]] Index reserve_bytes() const { return reserve_.size(); }

 protected:
  LayerPass(Runtime& runtime, const Problem& problem, Index layer, int layers = 1);

  // Sets up one launch over all steps. The states are h and c, or their gradients, for all planes.
  void describe(Recurrence& recurrence, const Call& call, const Inputs& inputs, std::array<const void*, 2> initial,
                std::array<void*, 2> final) const;

  [[nodiscard]] ForwardRecurrence describe_forward(const Call& call, const Inputs& inputs,
                                                   const Outputs& outputs) const;

  Runtime& runtime_;
  const Problem& problem_;
  int planes_;
  CellCounts cell_;
  Index input_width_;
  Index gate_width_;
  Arena reserve_;
  Region saved_;
  Arena scratch_;

 private:
  std::array<Region, 2> carried_;
};

class ForwardPass : public LayerPass {
 public:
  ForwardPass(Runtime& runtime, const Problem& problem, Index layer, const Sweeper<Pass::forward>& sweeper);
  void run(const Call& call, const Inputs& inputs, const Outputs& outputs) const;

 private:
  void next_window(Sweep& sweep, const Batch& batch) const;

  const Sweeper<Pass::forward>& sweeper_;
  Index window_rows_;  // whose input terms exist at once
  Region gates_;       // in the reserve when training, else in the scratch
  InputProduct input_terms_;
  Index workspace_;        // the products'
  Index sweeper_scratch_;  // the same, if there is one window
};

class BackwardPass : public LayerPass {
 public:
  BackwardPass(Runtime& runtime, const Problem& problem, Index layer, const Sweeper<Pass::backward>& sweeper);
  void run(const Call& call, const Inputs& inputs, const Gradients& gradients) const;

 private:
  [[nodiscard]] RowSum plan_recurrent(int gates) const;
  [[nodiscard]] const void* finite_input(const Call& call, const Inputs& inputs) const;
  void sum_recurrent(const Call& call, const BackwardRecurrence& recurrence, int direction, void* result) const;
  void sum_biases(const Call& call, const Gradients& gradients) const;

  const Sweeper<Pass::backward>& sweeper_;
  bool keeps_previous_h_;
  Index slot_width_;  // of the gates' gradients
  Region gradients_;
  Region bias_parts_;
  RowSum dinput_, dsummed_, dunsummed_, dprojection_;
  InputProduct dx_;
  const Kernel* sum_bias_ = nullptr;
  const Kernel* clear_padding_ = nullptr;
  Index cleared_input_ = 0;
  Index workspace_ = 0;  // the sweeper's, and then the products'
};

}  // namespace recurra::gpu
