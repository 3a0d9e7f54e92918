#include "backends/cpu/simd/avx2.hpp"

#include "backends/cpu/simd/table.hpp"

namespace recurra::cpu {

constinit const InstructionSet kAvx2 = simd::instruction_set<Avx2>("avx2", &kAvx2Narrow);

}  // namespace recurra::cpu
