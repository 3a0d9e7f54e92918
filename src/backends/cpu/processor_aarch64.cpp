#include <sys/auxv.h>

#include "backends/cpu/processor.hpp"

namespace recurra::cpu {
namespace {

constexpr std::uint64_t kFlushToZeroBit = 1U << 24;

void write_control(std::uint64_t value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }

}  // namespace

std::vector<const InstructionSet*> supported_instruction_sets() { return {&kNeon, &kBaseline}; }

std::vector<const Extension*> known_extensions() { return {&kNeonDot}; }

bool has_dot_products() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

// Most cores retire `yield` at once; this takes about as long as x86's `pause`.
void relax() { asm volatile("isb"); }

FlushToZero::FlushToZero() {
  asm volatile("mrs %0, fpcr" : "=r"(previous_));
  write_control(previous_ | kFlushToZeroBit);
}

FlushToZero::~FlushToZero() { write_control(previous_); }

}  // namespace recurra::cpu
