#include "gpu/emulator/fiber.hpp"

#include <algorithm>
#include <deque>

#include "gpu/emulator/pages.hpp"

// A switch pushes the registers that a call preserves, changes stacks, and pops them. A new fiber's stack holds a
// frame of kFrameWords that returns, by way of word kReturnWord, to its start.
#if defined(__x86_64__)
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
  .globl recurra_switch_fiber
  .hidden recurra_switch_fiber
  .type recurra_switch_fiber, @function
recurra_switch_fiber:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 11;
asm(R"(
  .pushsection .text
  .macro each_saved_pair operation
  \operation x19, x20, [sp]
  \operation x21, x22, [sp, 16]
  \operation x23, x24, [sp, 32]
  \operation x25, x26, [sp, 48]
  \operation x27, x28, [sp, 64]
  \operation x29, x30, [sp, 80]
  \operation d8, d9, [sp, 96]
  \operation d10, d11, [sp, 112]
  \operation d12, d13, [sp, 128]
  \operation d14, d15, [sp, 144]
  .endm
  .balign 4
  .globl recurra_switch_fiber
  .hidden recurra_switch_fiber
  .type recurra_switch_fiber, %function
recurra_switch_fiber:
  sub sp, sp, 160
  each_saved_pair stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  each_saved_pair ldp
  add sp, sp, 160
  ret
  .popsection
)");
#endif

namespace recurra::gpu::emulator {

Fiber make_fiber(std::size_t slot, void (*start)()) {
  constexpr std::size_t kStackBytes = 64 << 10;
  thread_local std::deque<Pages> stacks;
  while (stacks.size() <= slot) stacks.emplace_back(kStackBytes);

  // Stacks start at different offsets in their pages, or a warp's would all compete for the same lines of cache.
  std::byte* top = stacks[slot].end() - slot % 8 * 512;
  auto* frame = reinterpret_cast<void (**)()>(top) - kFrameWords;
  std::fill_n(frame, kFrameWords, nullptr);
  frame[kReturnWord] = start;
  return frame;
}

}  // namespace recurra::gpu::emulator
