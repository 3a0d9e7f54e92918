// Runs an action many times at once. Each function returns how many of the runs returned true.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

namespace recurra::gpu {

template <class Action>
int race_threads(int count, const Action& action) {
  std::atomic<int> successes = 0;
  std::latch start(count);
  std::vector<std::thread> threads(count);
  for (int index = 0; index < count; ++index) {
    threads[index] = std::thread([&, index] {
      start.arrive_and_wait();
      successes += action(index) ? 1 : 0;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return successes;
}

template <class Action>
int race_processes(int count, const Action& action) {
  std::vector<pid_t> children(count);
  for (pid_t& child : children) {
    child = fork();
    // An exception must end the child, and not return it to the test runner.
    if (child == 0) [&]() noexcept { _exit(action() ? 0 : 1); }();
  }
  int successes = 0;
  for (const pid_t child : children) {
    int status = -1;
    successes += child > 0 && waitpid(child, &status, 0) == child && status == 0 ? 1 : 0;
  }
  return successes;
}

}  // namespace recurra::gpu
