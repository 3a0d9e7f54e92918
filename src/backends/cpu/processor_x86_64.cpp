#include <pmmintrin.h>

#include "backends/cpu/processor.hpp"

namespace recurra::cpu {

std::vector<const InstructionSet*> supported_instruction_sets() {
  std::vector<const InstructionSet*> sets;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&kAvx512);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back(&kAvx2);
  }
  sets.push_back(&kBaseline);
  return sets;
}

void relax() { _mm_pause(); }

FlushToZero::FlushToZero() : previous_(_mm_getcsr()) {
  _mm_setcsr(static_cast<unsigned>(previous_) | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

FlushToZero::~FlushToZero() { _mm_setcsr(static_cast<unsigned>(previous_)); }

}  // namespace recurra::cpu
