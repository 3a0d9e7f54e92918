// How the emulator enters a kernel, whichever vendor's it is.
#pragma once

#include "gpu/emulator/processor.hpp"

namespace recurra::gpu::emulator {
static thread_local Processor* current;
}

// Both vendors' compilers declare these by themselves.
#define RECURRA_DECLARE(name)      \
  extern "C" float name##f(float); \
  extern "C" double name(double);
RECURRA_DECLARE(atan)
RECURRA_DECLARE(cos)
RECURRA_DECLARE(erf)
RECURRA_DECLARE(exp)
RECURRA_DECLARE(expm1)
RECURRA_DECLARE(log)
RECURRA_DECLARE(log1p)
RECURRA_DECLARE(rint)
RECURRA_DECLARE(sin)
RECURRA_DECLARE(sqrt)
extern "C" float powf(float, float);
extern "C" double pow(double, double);

#define RECURRA_EMULATED_KERNEL(name, ...)                                         \
  namespace recurra::gpu {                                                         \
  using Kernel = __VA_ARGS__;                                                      \
  static_assert(sizeof(Kernel::Arguments) <= 4096 && Kernel::threads <= 1024);     \
  extern "C" [[gnu::visibility("default")]] const emulator::EntryPoint name = {    \
      Kernel::threads, [](emulator::Processor* processor, const void* arguments) { \
        emulator::current = processor;                                             \
        Kernel::run(*static_cast<const Kernel::Arguments*>(arguments));            \
      }};                                                                          \
  }

// Kernels are compiled with -fsanitize=alignment,bounds but without its library, and these take that library's place.
// The first argument of each starts with a file's name and a line.
#define RECURRA_CHECK_HANDLER(name, problem)                                          \
  extern "C" [[gnu::no_sanitize_undefined]] void name(void* place, void*) {           \
    recurra::gpu::emulator::current->fail(problem, *static_cast<const char**>(place), \
                                          static_cast<const unsigned*>(place)[2]);    \
  }
RECURRA_CHECK_HANDLER(__ubsan_handle_type_mismatch_v1_abort, "misaligned access")
RECURRA_CHECK_HANDLER(__ubsan_handle_out_of_bounds_abort, "index outside an array")
