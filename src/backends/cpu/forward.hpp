#pragma once

#include "backends/backend.hpp"
#include "backends/cpu/weights.hpp"

namespace recurra::cpu {

template <class Real>
class Forward {
 public:
  Forward(const Problem& problem, Index layer, const Kernels<Real>& kernels);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  [[nodiscard]] const Layer<Real>& layer() const { return layer_; }
  [[nodiscard]] Index scratch_bytes() const { return arena_.size(); }
  void run(const Call& call, const Inputs& inputs, const Outputs& outputs) const;

 private:
  struct DirectionWeights;
  struct JobBuffers;
  class Member;

  Layer<Real> layer_;
  Arena arena_;
  Crews crews_;
  Several<DirectionWeights, Layer<Real>> weights_;
  Several<JobBuffers, Layer<Real>> buffers_;
};

}  // namespace recurra::cpu
