#pragma once

#include <cmath>
#include <limits>

#include "cell/program.hpp"
#include "core/problem.hpp"

namespace recurra {

// One of ONNX's, with the parameters that it gives them.
struct Activation {
  enum class Kind {
    sigmoid,
    tanh,
    relu,
    affine,
    leaky_relu,
    thresholded_relu,
    scaled_tanh,
    hard_sigmoid,
    elu,
    softsign,
    softplus
  };
  Kind kind;
  double alpha = 0, beta = 0;
};

// How an ONNX node's cell departs from PyTorch's. Only a Model runs these.
struct Variant {
  double gate_clip = std::numeric_limits<double>::infinity();  // the bound on what enters each gate's activation
  bool peepholes = false;                                      // an LSTM's gates see the cell state
  bool reset_before = false;                                   // a GRU resets h, not its product
  bool coupled = false;                                        // an LSTM's forget gate is one less its input gate
  // For each direction, those of the gates, the candidate and an LSTM's output. An RNN has one. None means the usual.
  std::vector<Activation> activations = {};

  [[nodiscard]] bool plain() const {
    return std::isinf(gate_clip) && !peepholes && !reset_before && !coupled && activations.empty();
  }
};

// Throws unless the variant suits the problem.
void check(const Problem& problem, const Variant& variant);

namespace cell {

// The leaves of the programs below. Terms and peepholes have one for each gate, in PyTorch's order.
enum OnnxLeaf {
  kInputTerms = 0,
  kRecurrentTerms = 4,
  kPreviousH = 8,
  kPreviousC = 9,
  kPeepholes = 10,
  kOnnxLeaves = 13
};

// The arithmetic that follows each recurrent product of a step, on `width` units. The outputs are h and then, if the
// program changes it, c. A GRU that resets first has two: one writes the reset h, and leaves the update gate in c.
std::vector<Program> onnx_programs(CellKind kind, const Variant& variant, int direction, Index width);

}  // namespace cell
}  // namespace recurra
