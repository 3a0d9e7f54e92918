#pragma once

#include <array>
#include <memory>

#include "core/memory.hpp"
#include "core/variant.hpp"
#include "stack/plan.hpp"

namespace recurra {

// Inference on the CPU in float32, with weights packed once. Immutable; copies share the weights.
class Model {
 public:
  // Ignores the problem's fields about the batch. Peepholes are [3, H] for each of `weights`, if the variant has them.
  Model(const Problem& problem, std::span<const Weights> weights, const Variant& variant = {},
        std::span<const void* const> peepholes = {});

  [[nodiscard]] const Problem& problem() const;

  // Ignores the weights of `inputs`.
  void run(Inputs inputs, const Outputs& outputs, int threads) const;

 private:
  friend class Stream;
  struct Parts;

  [[nodiscard]] Plan plan(const Batch& batch, int threads) const;

  std::shared_ptr<const Parts> parts_;
};

// A model's state, from step to step. Nothing but its constructor and a failure allocates.
class Stream {
 public:
  Stream(Model model, Index sequences);

  [[nodiscard]] const Problem& problem() const { return plan_.problem(); }

  void step(const float* x, float* y);

  // A null tensor is not copied out, and is copied in as zeros.
  void get_state(float* h, float* c) const;
  void set_state(const float* h, const float* c);

 private:
  struct State {
    std::vector<float> h, c;  // c is empty but for an LSTM
  };

  void check_cell_state(const float* c) const;

  Model model_;
  Batch batch_;
  Plan plan_;
  Memory workspace_;
  std::array<State, 2> states_;  // a step reads one and writes the other
  std::size_t current_ = 0;
};

}  // namespace recurra
