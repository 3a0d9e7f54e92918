#include "stack/model.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/cpu.hpp"
#include "stack/operands.hpp"

namespace recurra {
namespace {

Problem shaped(const Problem& problem, const Batch& batch, int threads) {
  Problem call = with_batch(problem, batch);
  call.threads = threads;
  check(call);
  return call;
}

void check_servable(const Problem& problem) {
  if (problem.type != DataType::float32) {
    fail(ErrorKind::unsupported, "the data type is ", name_of(problem.type), "; a model takes float32");
  }
  if (problem.device_kind != DeviceKind::cpu) {
    fail(ErrorKind::unsupported, "a model runs on the CPU; use a plan for a GPU");
  }
  if (problem.training || problem.resets || problem.dropout > 0) {
    fail(ErrorKind::unsupported, "a model has no training, resets or dropout; leave them out, or use a plan");
  }
}

void check_variant(const Problem& problem, const Variant& variant, std::span<const void* const> peepholes) {
  if (std::isnan(variant.gate_clip) || variant.gate_clip <= 0) {
    fail(ErrorKind::invalid_argument, "the gates' clip is ", variant.gate_clip, "; it must be above 0");
  }
  if ((variant.peepholes && problem.cell != CellKind::lstm) ||
      (variant.reset_before && problem.cell != CellKind::gru)) {
    fail(ErrorKind::invalid_argument, variant.peepholes ? "peepholes need an LSTM" : "resetting first needs a GRU",
         ", but the cell is ", name_of(problem.cell));
  }
  if (!variant.plain() && std::isfinite(problem.cell_clip)) {
    fail(ErrorKind::unsupported, "cell_clip cannot be combined with peepholes or a clip on the gates");
  }
  const Index needed = variant.peepholes ? problem.layers * problem.directions() : 0;
  if (std::ssize(peepholes) != needed) {
    fail(ErrorKind::invalid_argument, "there are ", peepholes.size(), " sets of peepholes; this model needs ", needed);
  }
}

Batch one_step_of(const Problem& problem, Index sequences) {
  if (problem.direction != Direction::forward) {
    fail(ErrorKind::invalid_argument, "this model runs ",
         problem.direction == Direction::both ? "in both directions" : "in reverse",
         ", so it needs steps that a stream has yet to see; run it on whole sequences");
  }
  return Batch::dense(1, sequences);
}

void copy_in(const float* from, std::vector<float>& to) {
  if (from == nullptr) {
    std::ranges::fill(to, 0.0F);
  } else {
    std::copy_n(from, to.size(), to.begin());
  }
}

}  // namespace

struct Model::Parts {
  Problem problem;
  std::unique_ptr<cpu::PackedWeights> packed;
  std::vector<Weights> no_weights;  // what calls pass in their place
};

Model::Model(const Problem& problem, std::span<const Weights> weights, const Variant& variant,
             std::span<const void* const> peepholes) {
  const Problem checked = shaped(problem, Batch::dense(1, 1), problem.threads);
  check_servable(checked);
  check_variant(checked, variant, peepholes);
  check(checked, weights);
  parts_ = std::make_shared<Parts>(
      Parts{checked, cpu::pack_weights(checked, weights, variant, peepholes), std::vector<Weights>(weights.size())});
}

const Problem& Model::problem() const { return parts_->problem; }

Plan Model::plan(const Batch& batch, int threads) const {
  const Problem call = shaped(problem(), batch, threads);
  return {call, parts_->packed->backend(call)};
}

void Model::run(Inputs inputs, const Outputs& outputs, int threads) const {
  const Plan call = plan(*inputs.batch, threads);
  const Memory workspace(call.workspace_bytes(Pass::forward));
  inputs.weights = parts_->no_weights;
  call.forward({.workspace = workspace.data()}, inputs, outputs);
}

Stream::Stream(Model model, Index sequences)
    : model_(std::move(model)),
      batch_(one_step_of(model_.problem(), sequences)),
      plan_(model_.plan(batch_, 1)),
      workspace_(plan_.workspace_bytes(Pass::forward)) {
  // Touched now, so that the first step takes no page fault.
  std::memset(workspace_.data(), 0, plan_.workspace_bytes(Pass::forward));
  for (State& state : states_) {
    state.h.resize(problem().layers * sequences * problem().state_width());
    state.c.resize(problem().cell == CellKind::lstm ? problem().layers * sequences * problem().hidden : 0);
  }
}

void Stream::step(const float* x, float* y) {
  const State& before = states_[current_];
  State& after = states_[1 - current_];
  plan_.forward(
      {.workspace = workspace_.data()},
      {.batch = &batch_, .weights = model_.parts_->no_weights, .x = x, .h0 = before.h.data(), .c0 = before.c.data()},
      {.y = y, .hn = after.h.data(), .cn = after.c.data()});
  current_ = 1 - current_;
}

void Stream::get_state(float* h, float* c) const {
  check_cell_state(c);
  if (h != nullptr) {
    std::ranges::copy(states_[current_].h, h);
  }
  if (c != nullptr) {
    std::ranges::copy(states_[current_].c, c);
  }
}

void Stream::set_state(const float* h, const float* c) {
  check_cell_state(c);
  copy_in(h, states_[current_].h);
  copy_in(c, states_[current_].c);
}

void Stream::check_cell_state(const float* c) const {
  if (c != nullptr && problem().cell != CellKind::lstm) {
    fail(ErrorKind::invalid_argument, "c is given, but a ", name_of(problem().cell),
         " cell has no cell state; pass null");
  }
}

}  // namespace recurra
