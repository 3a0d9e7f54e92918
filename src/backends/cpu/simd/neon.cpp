#include "backends/cpu/simd/neon.hpp"

#include "backends/cpu/simd/table.hpp"

namespace recurra::cpu {
namespace {

constexpr Multipliers kNarrow = simd::narrow_multipliers<Neon>();

}  // namespace

constinit const InstructionSet kNeon = simd::instruction_set<Neon>("neon", &kNarrow);

}  // namespace recurra::cpu
