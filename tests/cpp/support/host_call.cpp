#include "support/host_call.hpp"

namespace recurra::test {

HostCall::HostCall(const Plan& plan, const Batch& batch, const Operands& operands, const Options& options)
    : plan_(plan),
      skew_(options.misaligned ? size_of(plan.problem().type) : 0),
      resets_(operands.resets),
      dropout_key_(operands.dropout_key),
      forward_space_(plan.workspace_bytes(Pass::forward)),
      backward_space_(plan.workspace_bytes(Pass::backward)),
      reserve_(plan.reserve_bytes()) {
  forward_place.workspace = forward_space_.data();
  backward_place.workspace = backward_space_.data();
  inputs.batch = &batch;
  hold_inputs(operands);
  make_results(options);
}

const void* HostCall::hold(const Values& values) {
  return held_.emplace_back(plan_.problem().type, values, skew_).data();
}

void HostCall::hold_inputs(const Operands& operands) {
  for (const WeightsOf<Values>& set : operands.weights) {
    for_each_weight([&](const char* /*name*/, const void*& pointer, const Values& values) { pointer = hold(values); },
                    weights_.emplace_back(), set);
  }
  inputs.weights = weights_;
  inputs.x = hold(operands.x);
  inputs.h0 = hold(operands.h0);
  inputs.c0 = hold(operands.c0);
  inputs.resets = resets_.empty() ? nullptr : resets_.data();
  inputs.dropout_key = plan_.problem().drops() ? &dropout_key_ : nullptr;
  gradients.dy = hold(operands.dy);
  gradients.dhn = hold(operands.dhn);
  gradients.dcn = hold(operands.dcn);
  gradients.dcell_states = hold(operands.dcell_states);
}

void HostCall::make_results(const Options& options) {
  const Problem& problem = plan_.problem();
  const ResultsOf<Index> sizes = result_sizes(problem);
  const auto make = [&](Buffer& buffer, bool wanted, Index elements) {
    buffer = Buffer(wanted ? elements * size_of(problem.type) : 0, skew_);
    return buffer.data();
  };
  outputs = {.y = make(results_.y, true, sizes.y),
             .hn = make(results_.hn, options.final_state, sizes.hn),
             .cn = make(results_.cn, options.final_state, sizes.cn),
             .cell_states = make(results_.cell_states, options.cell_states, sizes.cell_states),
             .reserve = reserve_.data()};
  gradients.y = outputs.y;
  gradients.reserve = outputs.reserve;
  gradients.dx = make(results_.dx, problem.training && options.input_gradients, sizes.dx);
  gradients.dh0 = make(results_.dh0, problem.training && options.input_gradients, sizes.dh0);
  gradients.dc0 = make(results_.dc0, problem.training && options.input_gradients, sizes.dc0);
  for (const WeightsOf<Index>& counts : sizes.dweights) {
    const auto make_member = [&](const char* /*name*/, void*& pointer, Buffer& buffer, bool wanted, Index elements) {
      pointer = make(buffer, problem.training && wanted, elements);
    };
    for_each_weight(make_member, dweights_.emplace_back(), results_.dweights.emplace_back(), options.weight_gradients,
                    counts);
  }
  gradients.weights = dweights_;
}

std::vector<std::string> HostCall::run() {
  std::vector<std::string> faults;
  const auto require = [&](bool holds, const std::string& fault) {
    if (!holds) {
      faults.push_back(fault);
    }
  };
  std::vector<std::vector<std::byte>> originals;
  originals.reserve(held_.size());
  for (const Buffer& buffer : held_) {
    originals.push_back(buffer.bytes());
  }

  plan_.forward(forward_place, inputs, outputs);
  if (plan_.problem().training) {
    const auto y = results_.y.bytes();
    const auto reserve = reserve_.bytes();
    forward_space_.poison();
    plan_.backward(backward_place, inputs, gradients);
    require(y == results_.y.bytes(), "backward changed y");
    require(reserve == reserve_.bytes(), "backward changed the reserve");
  }

  for (std::size_t i = 0; i < held_.size(); ++i) {
    require(held_[i].guards_intact() && held_[i].bytes() == originals[i], "an input was written to");
  }
  require(forward_space_.guards_intact(), "a write fell outside forward's workspace");
  require(backward_space_.guards_intact(), "a write fell outside backward's workspace");
  require(reserve_.guards_intact(), "a write fell outside the reserve");
  for_each_result([&](const std::string& name, Pass /*pass*/,
                      const Buffer& buffer) { require(buffer.guards_intact(), "a write fell outside " + name); },
                  results_);
  return faults;
}

Results HostCall::results() const {
  Results results;
  results.dweights.resize(results_.dweights.size());
  for_each_result([&](const auto& /*name*/, Pass /*pass*/, Values& values,
                      const Buffer& buffer) { values = buffer.read(plan_.problem().type); },
                  results, results_);
  return results;
}

}  // namespace recurra::test
