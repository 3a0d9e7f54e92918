// The two passes of a layer, or of one-way layers that run at once: the library's GEMMs over all rows, around a
// family's recurrence.
#pragma once

#include "backends/backend.hpp"
#include "backends/gpu/layer/input_gemm.hpp"
#include "backends/gpu/layer/weight_gradient.hpp"
#include "backends/gpu/recurrence/family.hpp"

namespace recurra::gpu {

// The small kernels that the passes of a problem launch around their recurrences.
std::vector<KernelSource> sources_around(const Problem& problem, const DeviceProperties& device);

// What the passes share: the layout of the reserve, and the states at both ends of a launch.
class LayerPass {
 public:
  [[nodiscard]] Index scratch_bytes() const { return scratch_.size(); }
  [[nodiscard]] Index reserve_bytes() const { return reserve_.size(); }

 protected:
  LayerPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer);

  // Sets up one launch over all steps. The states are h and c, or their gradients, for all planes.
  void describe(Recurrence& recurrence, const Call& call, const Inputs& inputs, std::array<const void*, 2> initial,
                std::array<void*, 2> final) const;

  [[nodiscard]] ForwardRecurrence describe_forward(const Call& call, const Inputs& inputs,
                                                   const Outputs& outputs) const;

  // A caller's tensor, or null, for the highest layer's planes. Its rows hold the directions side by side.
  [[nodiscard]] Rows of_top(const void* tensor, Index width) const;
  // Likewise for y, with the lower layers' outputs in the reserve, if there is one.
  [[nodiscard]] Rows outputs_of(const void* y, const void* reserve) const;

  Runtime& runtime_;
  const Problem& problem_;
  int layers_;
  int planes_;
  CellCounts cell_;
  Index input_width_;  // of the lowest layer
  Index gate_width_;
  Arena reserve_;
  Region saved_;
  Region inner_outputs_;  // of all layers but the highest
  Arena scratch_;

 private:
  std::array<Region, 2> carried_;
};

class ForwardPass : public LayerPass {
 public:
  ForwardPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
              const RecurrenceKernel& kernel);
  void run(const Call& call, const Inputs& inputs, const Outputs& outputs) const;

 private:
  void next_window(StepRange& range, const Batch& batch) const;

  const RecurrenceKernel& kernel_;
  Index window_rows_;                     // whose input terms exist at once
  Region terms_;                          // in the scratch; training leaves them in the reserve
  std::optional<InputGemm> input_terms_;  // unless the kernel reads x itself
  Index workspace_ = 0;                   // the GEMMs'
  Index kernel_scratch_ = 0;              // the same, if there is one window
};

// What backward has in common, whether it takes all rows at once or a window of them.
class GradientPass : public LayerPass {
 protected:
  // `rows` of the gates' gradients exist at once.
  GradientPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
               const RecurrenceKernel& kernel, Index rows);

  [[nodiscard]] BackwardRecurrence describe_backward(const Call& call, const Inputs& inputs,
                                                     const Gradients& gradients) const;
  // Of the GEMMs below, which run in turn.
  [[nodiscard]] Index workspace_bytes() const;
  // Null if no gradient needs it.
  [[nodiscard]] const void* finite_input(const Call& call, const Inputs& inputs, const Gradients& gradients) const;
  // The second launches them together with the sums that wait.
  void sum_biases(const Call& call, const Gradients& gradients) const;
  void sum_biases(const Call& call, const Gradients& gradients, Sums& sums) const;

  const RecurrenceKernel& kernel_;
  const Kernel& add_parts_;
  bool by_windows_;
  bool keeps_previous_h_;
  Index slot_width_;  // of the gates' gradients
  Region gradients_;
  WeightGradient dinput_, dinner_input_, dsummed_, dunsummed_, dprojection_;
  InputGemm dx_;

 private:
  [[nodiscard]] Region lay_out_gradients(Index rows);
  // Whether a row holds the two directions' gates, and nothing else.
  [[nodiscard]] bool gates_adjoin() const {
    return problem_.directions() == 2 && gradients_.stride() == 2 * gate_width_;
  }
  [[nodiscard]] WeightGradient plan_recurrent(int gates, Index rows) const;

  Region bias_parts_;
  const Kernel* clear_padding_ = nullptr;
  Index cleared_input_ = 0;
};

class BackwardPass : public GradientPass {
 public:
  BackwardPass(Runtime& runtime, const Problem& problem, Index layer, const Offer& offer,
               const RecurrenceKernel& kernel);
  void run(const Call& call, const Inputs& inputs, const Gradients& gradients) const;

 private:
  [[nodiscard]] Index plan_workspace() const;
  // `workspace` must hold no parts yet.
  void make_dx(const Rows& dgates, std::span<const Weights> weights, void* dx, void* workspace, Sums& sums) const;
  void sum_recurrent(const BackwardRecurrence& recurrence, int plane, std::span<const WeightGradients> out,
                     Sums& sums) const;

  Index workspace_bytes_;
  Index workspace_;  // the kernel's, and then the GEMMs'
};

}  // namespace recurra::gpu
