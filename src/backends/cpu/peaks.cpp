#include <atomic>
#include <chrono>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/processor.hpp"
#include "backends/cpu/range.hpp"
#include "backends/cpu/threads.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"

namespace recurra::cpu {
namespace {

constexpr int kTries = 30;

// The least time that `work` takes on all the threads at once. Starting them is not counted.
template <class Work>
double least_seconds(int threads, const Work& work) {
  using Clock = std::chrono::steady_clock;
  check_range("the number of threads", threads, 1, kMaxThreads);
  const InstructionSet& set = *supported_instruction_sets().front();
  Barrier barrier;
  Clock::duration least = Clock::duration::max();
  run_on_threads(usable_threads(threads), [&](Thread thread) {
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const Clock::time_point start = Clock::now();
      barrier.wait(thread.count);
      work(set, thread);
      barrier.wait(thread.count);
      if (thread.index == 0) {
        least = std::min(least, Clock::now() - start);
      }
    }
  });
  return std::chrono::duration<double>(least).count();
}

}  // namespace

double peak_flops(int threads) {
  constexpr Index kRounds = 100'000;  // under a millisecond
  std::atomic<double> operations = 0;
  const double seconds = least_seconds(
      threads, [&](const InstructionSet& set, Thread /*thread*/) { operations += set.multiply_adds(kRounds); });
  return operations / kTries / seconds;
}

double read_seconds(Index bytes, int threads) {
  check_range("the number of bytes", bytes, 0, kMaxElements);
  const Memory memory(bytes);
  auto* const values = static_cast<float*>(memory.data());
  const Range all = {0, bytes / Index{sizeof(float)}};
  std::fill_n(values, all.size(), 1.0F);
  return least_seconds(threads, [&](const InstructionSet& set, Thread thread) {
    const Range part = all.part(thread.index, thread.count, kAlignment);
    set.read(values + part.first, part.size());
  });
}

}  // namespace recurra::cpu
