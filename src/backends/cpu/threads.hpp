#pragma once

#include <atomic>
#include <cstdint>

#include "core/sizes.hpp"

namespace recurra::cpu {

// A number that threads wait on. They spin for a while, and then sleep.
class Signal {
 public:
  [[nodiscard]] std::uint32_t value() const { return value_; }
  void advance();
  void wait_while(std::uint32_t seen);

 private:
  std::atomic<int> sleepers_ = 0;
  std::atomic<std::uint32_t> value_ = 0;
};

// For any of a call's threads, once a step. OpenMP's takes all of them, and makes a system call every time.
class alignas(kAlignment) Barrier {
 public:
  void wait(int members);

 private:
  std::atomic<int> arrived_ = 0;
  Signal round_;
};

struct Thread {
  int index;
  int count;
  Barrier* barrier;

  // Every thread of the call must reach it.
  void wait_for_all() const {
    if (count > 1) {
      barrier->wait(count);
    }
  }
};

// As many of `threads` as can run at once. More would take turns on the cores at every step.
int usable_threads(int threads);

void run_on_threads(int threads, void (*work)(const void* context, Thread thread), const void* context);

// Calls `work` on as many of `threads` threads as are granted, with subnormal numbers flushed to zero. They are
// OpenMP's if the process has loaded it, and otherwise our own. Ask for one or for all of the problem's: OpenMP ends
// the threads that a smaller team leaves out, and must then start them again.
template <class Work>
void run_on_threads(int threads, const Work& work) {
  run_on_threads(
      threads, [](const void* context, Thread thread) { (*static_cast<const Work*>(context))(thread); }, &work);
}

}  // namespace recurra::cpu
