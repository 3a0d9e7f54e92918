#pragma once

#include <deque>

#include "stack/plan.hpp"
#include "support/operands.hpp"

namespace recurra::test {

// The memory of one call of a plan, on the host. Results, workspaces and the reserve start as NaN. A test may edit
// the public members before it gives them to the plan.
class HostCall {
 public:
  // The plan and the batch must outlive this.
  HostCall(const Plan& plan, const Batch& batch, const Operands& operands, const Options& options = {});

  // Runs forward, then backward if the plan is for training. Returns each broken rule: a write outside a buffer, a
  // changed input, or y or the reserve changed by backward.
  [[nodiscard]] std::vector<std::string> run();
  // Those that were not asked for are empty.
  [[nodiscard]] Results results() const;

  Place forward_place;
  Place backward_place;
  Inputs inputs;
  Outputs outputs;
  Gradients gradients;

 private:
  const void* hold(const Values& values);
  void hold_inputs(const Operands& operands);
  void make_results(const Options& options);

  const Plan& plan_;
  Index skew_;
  std::deque<Buffer> held_;
  std::vector<std::uint8_t> resets_;
  std::uint64_t dropout_key_;
  std::vector<Weights> weights_;
  std::vector<WeightGradients> dweights_;
  ResultsOf<Buffer> results_;
  Buffer forward_space_, backward_space_, reserve_;
};

}  // namespace recurra::test
