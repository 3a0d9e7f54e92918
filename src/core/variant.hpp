#pragma once

#include <cmath>
#include <limits>

namespace recurra {

// How an ONNX node's cell departs from PyTorch's. Only a Model runs these.
struct Variant {
  double gate_clip = std::numeric_limits<double>::infinity();  // the bound on what enters each gate's activation
  bool peepholes = false;                                      // an LSTM's gates see the cell state
  bool reset_before = false;                                   // a GRU resets h, not its product

  [[nodiscard]] bool plain() const { return std::isinf(gate_clip) && !peepholes && !reset_before; }
};

}  // namespace recurra
