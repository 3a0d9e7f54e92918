#include "backends/cpu/threads.hpp"

#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>

#include "backends/cpu/pool.hpp"
#include "backends/cpu/processor.hpp"

namespace recurra::cpu {
namespace {

// Whether this process has forked and not called exec since, as the kernel records it. If in doubt, it has.
bool began_as_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // After the program's name come its state, five numbers and the flags.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) {
    fields >> skipped;
  }
  unsigned flags = 0;
  return !(fields >> flags) || (flags & kForkedWithoutExec) != 0;
}

// A forked child inherits OpenMP's record of its threads but not the threads, and would wait for them for ever. The
// fork may come before this library is loaded, or after.
std::atomic<bool> forked = began_as_fork();
const bool kWatchesForks = pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0;

// The runtime that PyTorch or the program has loaded: a second set of threads would fight its set for the cores.
// LLVM's and Intel's have GCC's entry point too.
struct OpenMp {
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  // Null if there is none that is safe to enter. One may yet be loaded.
  static const OpenMp* usable() {
    static std::atomic<bool> found = false;
    if (forked || !kWatchesForks || (!found && dlsym(RTLD_DEFAULT, "GOMP_parallel") == nullptr)) {
      return nullptr;
    }
    static const OpenMp kRuntime;
    found = true;
    return &kRuntime;
  }

  using Parallel = void(void (*work)(void*), void* context, unsigned threads, unsigned flags);
  Parallel* parallel = find<Parallel>("GOMP_parallel");
  int (*index)() = find<int()>("omp_get_thread_num");
  int (*count)() = find<int()>("omp_get_num_threads");
  int (*cores)() = find<int()>("omp_get_num_procs");
};

// Some tens of microseconds: longer than waking a thread takes, or one sleep would lead to the next.
constexpr int kSpins = 2000;

}  // namespace

int usable_threads(int threads) {
  if (threads == 1) {
    return 1;
  }
  // OpenMP may have bound this thread to one core, and knows how many there were.
  if (const OpenMp* runtime = OpenMp::usable()) {
    return std::min(threads, runtime->cores());
  }
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? std::min(threads, CPU_COUNT(&cores)) : threads;
}

void run_on_threads(int threads, void (*work)(const void* context, Thread thread), const void* context) {
  Barrier barrier;
  const auto run = [&](int index, int count) {
    const FlushToZero flush;
    work(context, {index, count, &barrier});
  };
  if (threads == 1) {
    run(0, 1);
  } else if (const OpenMp* runtime = OpenMp::usable()) {
    auto member = [&] { run(runtime->index(), runtime->count()); };
    runtime->parallel([](void* call) { (*static_cast<decltype(member)*>(call))(); }, &member, threads, 0);
  } else {
    run_on_own_threads(threads, std::ref(run));
  }
}

void Signal::advance() {
  ++value_;
  if (sleepers_ > 0) {
    syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
  }
}

void Signal::wait_while(std::uint32_t seen) {
  for (int spin = 0; spin < kSpins; ++spin) {
    if (value_ != seen) {
      return;
    }
    relax();
  }
  // With more threads than cores, the one awaited may need this core.
  ++sleepers_;
  while (value_ == seen) {
    syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
  }
  --sleepers_;
}

void Barrier::wait(int members) {
  const std::uint32_t round = round_.value();
  if (++arrived_ == members) {
    arrived_.store(0, std::memory_order_relaxed);
    round_.advance();
  } else {
    round_.wait_while(round);
  }
}

}  // namespace recurra::cpu
