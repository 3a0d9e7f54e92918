// A call's operands and results as plain numbers, and seeded random ones. An empty tensor stands for null.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/tensors.hpp"
#include "support/buffer.hpp"

namespace recurra::test {

// Which optional operands a call has. Those that its problem lacks are left out anyway.
struct Options {
  std::uint64_t seed = 1;
  double resets = 0;            // the fraction of steps that start a segment
  bool initial_state = true;    // h0, c0
  bool final_state = true;      // hn, cn and their gradients
  bool cell_states = false;     // and their gradient
  bool output_gradient = true;  // dy
  bool input_gradients = true;  // dx, dh0, dc0
  WeightsOf<bool> weight_gradients = {true, true, true, true, true};
  bool misaligned = false;  // every tensor is aligned to one element and no more
};

struct Operands {
  std::vector<WeightsOf<Values>> weights;
  Values x, h0, c0;
  std::vector<std::uint8_t> resets;
  std::uint64_t dropout_key = 0;
  Values dy, dhn, dcn, dcell_states;
};

template <class Tensor>
struct ResultsOf {
  Tensor y, hn, cn, cell_states;
  Tensor dx, dh0, dc0;
  std::vector<WeightsOf<Tensor>> dweights;
};
using Results = ResultsOf<Values>;

// Calls `function` with the name of each result, the pass that writes it, and that result of each of the sets.
template <class Function, class First, class... Rest>
void for_each_result(Function&& function, First& first, Rest&... rest) {
  function("y", Pass::forward, first.y, rest.y...);
  function("hn", Pass::forward, first.hn, rest.hn...);
  function("cn", Pass::forward, first.cn, rest.cn...);
  function("cell_states", Pass::forward, first.cell_states, rest.cell_states...);
  function("dx", Pass::backward, first.dx, rest.dx...);
  function("dh0", Pass::backward, first.dh0, rest.dh0...);
  function("dc0", Pass::backward, first.dc0, rest.dc0...);
  for (std::size_t i = 0; i < first.dweights.size(); ++i) {
    const auto visit = [&](const char* member, auto&... tensors) {
      function("dweights[" + std::to_string(i) + "]." + member, Pass::backward, tensors...);
    };
    for_each_weight(visit, first.dweights[i], rest.dweights[i]...);
  }
}

// The number of elements in each result that the problem can have.
ResultsOf<Index> result_sizes(const Problem& problem);

// Padded lengths are unsorted, and include `steps` and, in a batch of three or more, zero.
Batch random_batch(BatchKind kind, Index steps, Index size, std::uint64_t seed = 1);

// Like Batch::length(), but lengths "on a device" are read as host memory, and clamped.
Index length_of(const Batch& batch, Index sequence);
std::vector<Index> padding_rows(const Batch& batch);

// Exact in the problem's type, with PyTorch's scale of weights, and NaN in all padding.
Operands random_operands(const Problem& problem, const Batch& batch, const Options& options = {});

std::string describe(const Problem& problem);

}  // namespace recurra::test
