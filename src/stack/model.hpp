#pragma once

#include <array>
#include <memory>
#include <optional>

#include "backends/cpu/cpu.hpp"
#include "core/memory.hpp"
#include "stack/plan.hpp"

namespace recurra {

using cpu::ModelWeights;

// Inference on the CPU, from float32 to float32, with weights packed once. Immutable; copies share the weights.
class Model {
 public:
  // Ignores the problem's fields about the batch.
  Model(const Problem& problem, const ModelWeights& given);
  // Of float32 weights.
  static Model quantized(const Problem& problem, const ModelWeights& given, Precision precision);

  [[nodiscard]] const Problem& problem() const;

  // Ignores the weights of `inputs`.
  void run(Inputs inputs, const Outputs& outputs, int threads) const;

 private:
  friend class Stream;
  struct Parts;

  [[nodiscard]] std::unique_ptr<Plan> plan(const Batch& batch, int threads) const;

  std::shared_ptr<const Parts> parts_;
};

// A model's state, from step to step. Nothing but its constructor and a failure allocates.
class Stream {
 public:
  Stream(Model model, Index sequences);

  [[nodiscard]] const Problem& problem() const { return lengths_.front().plan->problem(); }

  // Any number of steps gives the same results as that many single ones.
  void run(Index steps, const float* x, float* y);

  // A null tensor is not copied out, and is copied in as zeros.
  void get_state(float* h, float* c) const;
  void set_state(const float* h, const float* c);
  void reset(std::span<const Index> sequences);

 private:
  // So many steps at once.
  struct Length {
    Batch batch;
    std::unique_ptr<const Plan> plan;
  };
  struct State {
    std::span<float> h, c;  // c is empty but for an LSTM
  };

  void check_cell_state(const float* c) const;

  Model model_;
  std::vector<Length> lengths_;   // 1, 2, 4 and so on
  std::optional<Memory> memory_;  // the workspace, and then the states
  std::array<State, 2> states_;   // a call reads one and writes the other
  std::size_t current_ = 0;
};

}  // namespace recurra
