#pragma once

#include "backends/backend.hpp"
#include "backends/cpu/solo.hpp"

namespace recurra::cpu {

template <class Real>
class Forward {
 public:
  Forward(const Problem& problem, Index layer, const Kernels<Real>& kernels,
          std::optional<Prepacked<Real>> prepacked = {});
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  [[nodiscard]] const Layer<Real>& layer() const { return layer_; }
  [[nodiscard]] Index scratch_bytes() const { return arena_.size() + (layer_.prepacked ? 0 : weights_bytes()); }
  void run(const Call& call, const Inputs& inputs, const Outputs& outputs) const;

  // For a Model. Packed weights serve a batch of any shape, on any number of threads.
  [[nodiscard]] Index weights_bytes() const { return weights_arena_.size(); }
  void prepack(int direction, const Weights& given, const WeightsOf<Coding>& codings, const void* peepholes) const;

 private:
  struct JobBuffers;
  class Member;

  [[nodiscard]] LayerWeights<Real> weights_of(void* scratch, int direction) const;

  Layer<Real> layer_;
  Arena arena_, weights_arena_;
  Crews crews_;
  int weight_sets_;  // a lone crew packs each direction in turn, into memory that is still cached
  Several<LayerWeights<Real>, Layer<Real>> weights_;
  Several<JobBuffers, Layer<Real>> buffers_;
  Several<SoloBuffers<Real>, Layer<Real>> solo_buffers_;
};

template <>
void Forward<float>::prepack(int direction, const Weights& given, const WeightsOf<Coding>& codings,
                             const void* peepholes) const;

}  // namespace recurra::cpu
