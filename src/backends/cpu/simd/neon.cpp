#include "backends/cpu/simd/table.hpp"

namespace recurra::cpu {
namespace {

struct Neon : simd::Unmasked {
  static constexpr int bytes = 16;
  static constexpr int accumulators = 24;
};

}  // namespace

constinit const InstructionSet kNeon = simd::instruction_set<Neon>("neon");

}  // namespace recurra::cpu
