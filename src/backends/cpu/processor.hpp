#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/kernels.hpp"

// What differs between processor families. The build picks one implementation.
namespace recurra::cpu {

// Best first.
std::vector<const InstructionSet*> supported_instruction_sets();

// All that this family has, usable here or not. Best first.
std::vector<const Extension*> known_extensions();

// Each is defined only for its family.
bool has_avx512_vnni();
bool has_avx512_bf16();
bool has_fast_avx512_bf16();
bool has_avx_vnni();
bool has_amx();  // also asks the kernel for leave to use it
bool has_dot_products();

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
