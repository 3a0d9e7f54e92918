#pragma once

#include "backends/backend.hpp"
#include "backends/cpu/weight_gradient.hpp"

namespace recurra::cpu {

template <class Real>
class Backward {
 public:
  Backward(const Problem& problem, Index layer, const Kernels<Real>& kernels);
  Backward(const Backward&) = delete;
  Backward& operator=(const Backward&) = delete;

  [[nodiscard]] const Layer<Real>& layer() const { return layer_; }
  [[nodiscard]] Index scratch_bytes() const { return arena_.size(); }
  void run(const Call& call, const Inputs& inputs, const Gradients& gradients) const;

 private:
  struct DirectionWeights;
  struct JobBuffers;
  class Member;

  [[nodiscard]] Workbench<Real> workbench(void* scratch, const Job& job) const;
  void store_weight_gradients(void* scratch, const Job& job, const WeightGradients& results) const;
  void add_reverse_dx(void* scratch, const Job& job, void* dx) const;

  Layer<Real> layer_;
  Arena arena_;
  Crews crews_;
  Several<DirectionWeights, Layer<Real>> weights_;
  Several<JobBuffers, Layer<Real>> buffers_;
  Several<Workbench<Real>, Layer<Real>> workbenches_;
  Index reverse_dx_;  // the second direction's part of dx, so that the two never wait for each other
};

}  // namespace recurra::cpu
