#include "backends/cpu/simd/avx512.hpp"

#include "backends/cpu/simd/table.hpp"

namespace recurra::cpu {

constinit const InstructionSet kAvx512 = simd::instruction_set<Avx512>("avx512", &kAvx512Narrow);

}  // namespace recurra::cpu
