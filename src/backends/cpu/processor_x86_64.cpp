#include <cpuid.h>
#include <pmmintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "backends/cpu/processor.hpp"

namespace recurra::cpu {
namespace {

enum Register { eax, ebx, ecx, edx };

// For features that not every compiler can name. A virtual machine takes microseconds to answer, so it is asked once.
template <unsigned Leaf, unsigned Subleaf, Register In, unsigned Bits>
bool has_bits() {
  static const bool kFound = [] {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(Leaf, Subleaf, &words[eax], &words[ebx], &words[ecx], &words[edx]);
    return (words[In] & Bits) == Bits;
  }();
  return kFound;
}

}  // namespace

std::vector<const InstructionSet*> supported_instruction_sets() {
  std::vector<const InstructionSet*> sets;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&kAvx512);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_bits<1, 0, ecx, bit_F16C>()) {
    sets.push_back(&kAvx2);
  }
  sets.push_back(&kBaseline);
  return sets;
}

std::vector<const Extension*> known_extensions() { return {&kAmx, &kAvx512Bf16, &kAvx512Vnni, &kAvx2Vnni}; }

bool has_avx512_vnni() { return __builtin_cpu_supports("avx512vnni"); }
bool has_avx512_bf16() { return __builtin_cpu_supports("avx512bf16"); }
// On Intel's cores, products in float32 are as fast or up to twice as fast.
bool has_fast_avx512_bf16() { return has_avx512_bf16() && __builtin_cpu_is("amd"); }
bool has_avx_vnni() { return has_bits<7, 1, eax, bit_AVXVNNI>(); }

bool has_amx() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool kGranted = has_bits<7, 0, edx, kBf16TileAndInt8>() && has_avx512_vnni() && has_avx512_bf16() &&
                               syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return kGranted;
}

void relax() { _mm_pause(); }

FlushToZero::FlushToZero() : previous_(_mm_getcsr()) {
  _mm_setcsr(static_cast<unsigned>(previous_) | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

FlushToZero::~FlushToZero() { _mm_setcsr(static_cast<unsigned>(previous_)); }

}  // namespace recurra::cpu
