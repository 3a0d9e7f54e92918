#pragma once

#include <cstdint>
#include <span>

#include "core/batch.hpp"

// The operands of a call. All are contiguous, of the problem's type, aligned to one element, and on its device.
// A result overlaps no other operand.
// Shapes use L layers, D directions, G gates, H hidden units, P = state_width(), B sequences and R rows.
namespace recurra {

// One layer in one direction, in PyTorch's layout.
template <class Member>
struct WeightsOf {
  Member input{};           // [G * H, input_width(layer)]
  Member recurrent{};       // [G * H, P]
  Member input_bias{};      // [G * H], with bias
  Member recurrent_bias{};  // [G * H], with bias
  Member projection{};      // [P, H], with a projection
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
  std::span<const WeightGradients> weights{};  // L * D; a plan also takes none
};

// Where some consecutive layers have their share of a stack's weights and states.
class LayerSlice {
 public:
  LayerSlice() = default;
  LayerSlice(const Problem& problem, Index first_layer, Index layers)
      : first_(first_layer * problem.directions()),
        count_(layers * problem.directions()),
        h_(first_ * problem.batch * problem.state_width() * size_of(problem.type)),
        c_(first_ * problem.batch * problem.hidden * size_of(problem.type)) {}

  // Each takes the stack's operands, and second the layers' own rows, in a struct that lacks weights and states.
  [[nodiscard]] Inputs of(Inputs stack, const void* x) const {
    stack.weights = stack.weights.subspan(first_, count_);
    stack.x = x;
    stack.h0 = advance(stack.h0, h_);
    stack.c0 = advance(stack.c0, c_);
    return stack;
  }
  [[nodiscard]] Outputs of(const Outputs& stack, Outputs own) const {
    own.hn = advance(stack.hn, h_);
    own.cn = advance(stack.cn, c_);
    return own;
  }
  [[nodiscard]] Gradients of(const Gradients& stack, Gradients own) const {
    own.weights = stack.weights.subspan(first_, count_);
    own.dhn = advance(stack.dhn, h_);
    own.dcn = advance(stack.dcn, c_);
    own.dh0 = advance(stack.dh0, h_);
    own.dc0 = advance(stack.dc0, c_);
    return own;
  }

 private:
  Index first_ = 0, count_ = 0;  // of the weights
  Index h_ = 0, c_ = 0;          // bytes into the states and their gradients
};

// How many elements each member of a layer's weights has.
inline WeightsOf<Index> weight_sizes(const Problem& problem, Index layer) {
  const Index gate_rows = counts_of(problem.cell).gates * problem.hidden;
  const Index bias = problem.bias ? gate_rows : 0;
  return {gate_rows * problem.input_width(layer), gate_rows * problem.state_width(), bias, bias,
          problem.projection * problem.hidden};
}

// Calls `function` with the name of each member, and that member of each of `weights`.
template <class Function, class... Sets>
void for_each_weight(Function&& function, Sets&&... weights) {
  function("input", weights.input...);
  function("recurrent", weights.recurrent...);
  function("input_bias", weights.input_bias...);
  function("recurrent_bias", weights.recurrent_bias...);
  function("projection", weights.projection...);
}

// Where a call runs.
struct Place {
  void* stream = nullptr;     // a GPU stream; null is the default stream
  void* workspace = nullptr;  // contents are undefined before and after
};

}  // namespace recurra
