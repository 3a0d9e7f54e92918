// Threads that take turns on one system thread. swapcontext() would make two system calls at every switch.
#pragma once

#include <cstddef>

namespace recurra::gpu::emulator {

// A suspended fiber's stack pointer.
using Fiber = void*;

// Makes a fiber that will call `start`, which must not return. It uses the stack that this system thread keeps for
// `slot`, abandoning any fiber that was there.
Fiber make_fiber(std::size_t slot, void (*start)());

// Suspends the caller into `from`, and resumes `to`.
extern "C" void recurra_switch_fiber(Fiber* from, Fiber to);

}  // namespace recurra::gpu::emulator
