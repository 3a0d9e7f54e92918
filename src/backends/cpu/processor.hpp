#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/kernels.hpp"

// What differs between processor families. The build picks one implementation.
namespace recurra::cpu {

// Best first.
std::vector<const InstructionSet*> supported_instruction_sets();

// Tells the core that this thread is spinning.
void relax();

// While it lives, this thread reads and writes subnormal numbers as zeros: they cost up to a hundred times more, and
// decaying states and gradients all pass through them.
class FlushToZero {
 public:
  FlushToZero();
  ~FlushToZero();
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;

 private:
  std::uint64_t previous_ = 0;
};

}  // namespace recurra::cpu
