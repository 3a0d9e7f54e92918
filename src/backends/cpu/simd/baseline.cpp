#include "backends/cpu/simd/table.hpp"

namespace recurra::cpu {
namespace {

struct Baseline : simd::Unmasked {
  static constexpr int bytes = 16;
  static constexpr int accumulators = 8;
};

}  // namespace

constinit const InstructionSet kBaseline = simd::instruction_set<Baseline>("baseline");

}  // namespace recurra::cpu
