// The stock cells, as programs. All that computes one is made from these: see emit.hpp, and recurra/_stock.py.
#pragma once

#include <cmath>
#include <limits>

#include "cell/program.hpp"
#include "cell/unit_leaves.hpp"
#include "core/problem.hpp"

namespace recurra {

// One of ONNX's, with the parameters that it gives them, or after those one of Keras's.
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
    softplus,

    selu,  // beta times an ELU
    silu,
    hard_silu,
    gelu,
    mish,
    relu6,
    exponential
  };
  Kind kind;
  double alpha = 0, beta = 0;
};

// How a cell of ONNX or of Keras departs from PyTorch's.
struct CellOptions {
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

// Throws unless the options suit the problem, and are ONNX's.
void check(const Problem& problem, const CellOptions& options);

namespace cell {

// What the leaf kBound clamps.
enum class Bounds { nothing, of_c, of_gates };

// The arithmetic that follows each recurrent product of a step, on `width` units. The outputs are h and then, if the
// program changes it, c. A GRU that resets first has two: one writes the reset h, and leaves the update gate in c.
std::vector<Program> unit_programs(CellKind kind, const CellOptions& options, int direction, Index width,
                                   Bounds bounds = Bounds::nothing);

// A whole step, whose output is h. Its leaves are the input terms, the states, and each gate's matrix; then if `biased`
// the products' bias, and if `masked` what each gate multiplies h by before its product. It has no peepholes or clip.
Program layer_program(CellKind kind, const CellOptions& options, Index hidden, bool biased, bool masked);

}  // namespace cell
}  // namespace recurra
