// The interface of a kernel family: one design of the kernel that runs a recurrence, with its host code. A family has
// a folder beside this file, and a line in planner.cpp.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/gpu/hardware.hpp"
#include "backends/gpu/recurrence/request.hpp"
#include "backends/gpu/support/arguments.hpp"
#include "core/tensors.hpp"

namespace recurra::gpu {

// One pass of a layer, and of as many of the layers above it as a candidate takes. What it refers to outlives the
// candidates, and the kernels that they load.
struct Task {
  const Problem& problem;
  const Hardware& hardware;
  const Request& request;
  Pass pass;
  Index input_width;  // of the lowest layer
  int most_layers;    // one, unless they run in one direction with no dropout between them

  [[nodiscard]] const DeviceProperties& device() const { return hardware.properties; }
  [[nodiscard]] const Constants& constants() const { return hardware.constants; }
  [[nodiscard]] bool allows(Strategy strategy, std::initializer_list<Request::Setting> settings = {}) const {
    return request.allows(pass, strategy, settings);
  }
  [[nodiscard]] bool is_forward() const { return pass == Pass::forward; }
};

// Loaded for one pass, whose run() alone is called.
class RecurrenceKernel {
 public:
  virtual ~RecurrenceKernel() = default;

  [[nodiscard]] virtual Index scratch_bytes() const = 0;
  // The rows of BackwardRecurrence::dbias.
  [[nodiscard]] virtual Index bias_parts() const = 0;

  // `weights` are by plane. A run that resumes needs the scratch as the run before it left it.
  virtual void run(const ForwardRecurrence& recurrence, std::span<const Weights> weights, void* scratch,
                   void* stream) const = 0;
  virtual void run(const BackwardRecurrence& recurrence, std::span<const Weights> weights, void* scratch,
                   void* stream) const = 0;
};

// For a kernel whose launch() is a template over the passes.
template <class Derived>
class BothPasses : public RecurrenceKernel {
 public:
  void run(const ForwardRecurrence& recurrence, std::span<const Weights> weights, void* scratch,
           void* stream) const final {
    static_cast<const Derived&>(*this).launch(recurrence, weights, scratch, stream);
  }
  void run(const BackwardRecurrence& recurrence, std::span<const Weights> weights, void* scratch,
           void* stream) const final {
    static_cast<const Derived&>(*this).launch(recurrence, weights, scratch, stream);
  }
};

template <class PassRecurrence>
UnpackedArguments<PassRecurrence> with_weights(const PassRecurrence& recurrence, std::span<const Weights> weights) {
  UnpackedArguments<PassRecurrence> arguments = {recurrence, {}, {}};
  for (std::size_t plane = 0; plane < weights.size(); ++plane) {
    arguments.input_weights[plane] = weights[plane].input;
    arguments.recurrent_weights[plane] = weights[plane].recurrent;
  }
  return arguments;
}

// What the planner and the passes of a layer know of a candidate.
struct Offer {
  Strategy strategy = Strategy::stepwise;
  double cycles = 0;  // estimated for the pass over all its layers: see cost.hpp
  int team_blocks = 1;
  int layers = 1;            // that a launch runs at once
  Index window_steps = 0;    // if they make a wavefront, with GEMMs between its launches
  bool reads_input = false;  // the kernel multiplies x by the input weights itself
};

// A way to run a task. There are hundreds, so texts are made only on demand.
class Candidate {
 public:
  Candidate(const Task& task, const Offer& offer) : task(task), offer(offer) {}
  virtual ~Candidate() = default;

  [[nodiscard]] virtual std::string description() const = 0;
  // Those of a Request that single it out within its family, such as "groups=2,warps=8".
  [[nodiscard]] virtual std::string settings() const { return {}; }
  // The recurrence's kernel, then any that prepare for it.
  [[nodiscard]] virtual std::vector<KernelSource> sources() const = 0;
  // Throws an Error of the kind `device` if a kernel does not compile, or if the device cannot run it.
  [[nodiscard]] virtual std::unique_ptr<RecurrenceKernel> load(Runtime& runtime) const = 0;

  const Task task;
  const Offer offer;
  mutable std::string_view family;  // the planner fills it in
};

using Candidates = std::vector<std::shared_ptr<const Candidate>>;

// A pure function of the task, so that it is tested without a GPU.
using Family = Candidates (*)(const Task& task);

// For descriptions: "1 block", "2 blocks".
inline std::string counted(Index count, std::string_view noun) { return text(count, " ", noun, count == 1 ? "" : "s"); }

}  // namespace recurra::gpu
