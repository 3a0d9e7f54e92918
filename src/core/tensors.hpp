#pragma once

#include <cstdint>
#include <span>

#include "core/batch.hpp"

// The operands of a call. All are contiguous, of the problem's type, aligned to one element, and on its device.
// Shapes use L layers, D directions, G gates, H hidden units, P = state_width(), B sequences and R rows.
namespace recurra {

// One layer in one direction, in PyTorch's layout.
template <class Pointer>
struct WeightsOf {
  Pointer input = nullptr;           // [G * H, input_width(layer)]
  Pointer recurrent = nullptr;       // [G * H, P]
  Pointer input_bias = nullptr;      // [G * H], with bias
  Pointer recurrent_bias = nullptr;  // [G * H], with bias
  Pointer projection = nullptr;      // [P, H], with a projection
};
using Weights = WeightsOf<const void*>;
using WeightGradients = WeightsOf<void*>;

// What forward and backward of one call have in common. Backward must be given the same values.
struct Inputs {
  const Batch* batch = nullptr;
  std::span<const Weights> weights;            // L * D: by layer, then direction
  const void* x = nullptr;                     // [R, input]; padding may hold anything
  const void* h0 = nullptr;                    // [L * D, B, P]; null means zeros
  const void* c0 = nullptr;                    // [L * D, B, H]; null means zeros
  const std::uint8_t* resets = nullptr;        // [R], optional: non-zero starts a new segment at that step
  const std::uint64_t* dropout_key = nullptr;  // one value, needed when dropout > 0
};

struct Outputs {
  void* y = nullptr;            // [R, D * P]; padding is written as zeros
  void* hn = nullptr;           // [L * D, B, P], optional
  void* cn = nullptr;           // [L * D, B, H], optional
  void* cell_states = nullptr;  // [R, D * H] of the last layer, optional; padding is written as zeros
  void* reserve = nullptr;      // when training
};

// Backward overwrites its results, and changes neither y nor the reserve.
struct Gradients {
  const void* y = nullptr;        // as forward wrote it
  const void* reserve = nullptr;  // as forward wrote it

  // Of the loss by each output; null means zeros. Padding may hold anything.
  const void* dy = nullptr;
  const void* dhn = nullptr;
  const void* dcn = nullptr;
  const void* dcell_states = nullptr;

  // Results; each may be null, and is then not computed.
  void* dx = nullptr;  // padding is written as zeros
  void* dh0 = nullptr;
  void* dc0 = nullptr;
  std::span<const WeightGradients> weights;  // L * D
};

// Where a call runs.
struct Place {
  void* stream = nullptr;     // a GPU stream; null is the default stream
  void* workspace = nullptr;  // contents are undefined before and after
};

}  // namespace recurra
