#include "backends/cpu/threads.hpp"

#include <linux/futex.h>
#include <omp.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "backends/cpu/processor.hpp"

namespace recurra::cpu {
namespace {

// A forked child inherits OpenMP's record of its threads but not the threads, and would wait for them for ever. The
// handler is registered on loading, since PyTorch may have started those threads before our first call.
std::atomic<bool> forked = false;
const bool kWatchesForks = pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0;

// Some tens of microseconds: longer than waking a thread takes, or one sleep would lead to the next.
constexpr int kSpins = 2000;

}  // namespace

void Thread::wait_for_all() const {
  if (count > 1) {
#pragma omp barrier
  }
}

int usable_threads(int threads) { return threads == 1 ? 1 : std::min(threads, omp_get_num_procs()); }

void run_on_threads(int threads, void (*work)(const void* context, Thread thread), const void* context) {
  if (threads == 1 || forked || !kWatchesForks) {
    const FlushToZero flush;
    work(context, {0, 1});
    return;
  }
#pragma omp parallel num_threads(threads)
  {
    const FlushToZero flush;
    work(context, {omp_get_thread_num(), omp_get_num_threads()});
  }
}

void Barrier::wait(int members) {
  const std::uint32_t round = round_;
  if (++arrived_ == members) {
    arrived_.store(0, std::memory_order_relaxed);
    ++round_;
    if (sleepers_ > 0) {
      syscall(SYS_futex, &round_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
    }
    return;
  }
  for (int spin = 0; spin < kSpins; ++spin) {
    if (round_ != round) {
      return;
    }
    relax();
  }
  // With more threads than cores, the one awaited may need this core.
  ++sleepers_;
  while (round_ == round) {
    syscall(SYS_futex, &round_, FUTEX_WAIT_PRIVATE, round, nullptr, nullptr, 0);
  }
  --sleepers_;
}

}  // namespace recurra::cpu
