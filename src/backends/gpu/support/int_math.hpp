// What the tilings count with. Compiled for host and device.
#pragma once

namespace recurra::gpu {

constexpr int ceil_div(int value, int size) { return (value + size - 1) / size; }
constexpr int least(int a, int b) { return a < b ? a : b; }
constexpr int greatest(int a, int b) { return a < b ? b : a; }

// How many values a cell reads from global memory in a step, and writes to it: the slots of ForwardUnit or
// BackwardUnit.
struct Slots {
  int inputs, outputs;
};

template <class Counts>
constexpr Slots slots_of(const Counts& cell, bool forward, bool saves, bool projected) {
  const int extra = projected ? 1 : 0;
  if (forward) return {cell.gates, cell.states + (saves ? cell.saved + extra : 0)};
  return {cell.saved + 1 + cell.states, 2 * cell.gates - cell.summed + 1 + extra};
}

// One side of a product stays within a block, and the other spans the team.
enum class Flow {
  gather,  // every block is sent all inputs, and computes its own outputs
  reduce,  // every block multiplies its own inputs, and sends the partial sums to the outputs' owners
};

}  // namespace recurra::gpu
