#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"

namespace recurra {

// Layers x directions x dropout for one problem. Making a plan may compile kernels. Running one is thread-safe, and
// neither allocates nor waits for the device.
class Plan {
 public:
  explicit Plan(const Problem& problem);
  // For a checked problem, on a back end that holds the weights itself. Those of a call are then all null.
  Plan(const Problem& problem, std::unique_ptr<Backend> with_weights);
  ~Plan();
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  [[nodiscard]] const Problem& problem() const;
  [[nodiscard]] Index workspace_bytes(Pass pass) const;
  [[nodiscard]] Index reserve_bytes() const;

  struct Choice {
    Index layer;
    Pass pass;
    std::string kernel;
    std::string reason;
  };
  // By layer, then pass; backward only when training.
  [[nodiscard]] std::vector<Choice> explain() const;

  void forward(const Place& place, const Inputs& inputs, const Outputs& outputs) const;
  void backward(const Place& place, const Inputs& inputs, const Gradients& gradients) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// The names that Problem::backend accepts for a kind of device on this machine, "auto" first.
std::vector<std::string> backend_names(DeviceKind kind);

}  // namespace recurra
