#include "backends/gpu/compile_ahead.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "backends/gpu/jit/kernel_cache.hpp"

namespace recurra::gpu {
namespace {

constexpr std::size_t kSizesThatVary = 3;  // a last, shorter batch makes two
constexpr double kFarthest = 64;           // times as many sequences, or as few
constexpr std::size_t kMostKernels = 48;
constexpr int kMostJobs = 2;
constexpr unsigned kMostCompilers = 16;  // each takes a few hundred megabytes

Problem with_size(Problem problem, Index steps, Index batch) {
  problem.steps = steps;
  problem.batch = batch;
  problem.rows = steps * batch;
  return problem;
}

// Whether the problem's size of batch is the one that shows its kind to vary. Otherwise, whether that is known.
struct Variety {
  bool is_new, is_known;
};

Variety note_size(const Problem& problem) {
  using Kind = std::pair<Problem, std::set<Index>>;
  static std::mutex mutex;
  static auto& kinds = *new std::vector<Kind>;
  const Problem kind = with_size(problem, 0, 0);
  const std::scoped_lock lock(mutex);
  auto found = std::ranges::find(kinds, kind, &Kind::first);
  std::set<Index>& sizes = (found == kinds.end() ? kinds.emplace_back(kind, std::set<Index>()) : *found).second;
  if (sizes.size() == kSizesThatVary) return {false, true};
  sizes.insert(problem.batch);
  return {sizes.size() == kSizesThatVary, false};
}

// A thread's own are destroyed before any static object is, so no compiler is at work while its library shuts down.
class Jobs {
 public:
  Jobs() = default;
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;
  ~Jobs() {
    stopped_ = true;
    if (getpid() != process_) std::ignore = running_.release();  // a forked child has none of the threads
  }

  // A job is only a guess, so whatever it throws is dropped, and so is a job for which no thread can start.
  void start(const Runtime& runtime, const Problem& problem, const Hardware& hardware) {
    running_->remove_if(
        [](const auto& job) { return job.wait_for(std::chrono::seconds(0)) != std::future_status::timeout; });
    static const auto& tickets = *new auto(std::make_shared<int>());  // each job of the process holds a copy
    std::shared_ptr<int> ticket = tickets;
    if (ticket.use_count() > kMostJobs + 1) return;
    running_->push_back(
        std::async(std::launch::async | std::launch::deferred, [&runtime, problem, hardware, ticket, this]() mutable {
          const std::shared_ptr<int> held = std::move(ticket);
          const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 2U, kMostCompilers + 1) - 1;
          compile_kernels(runtime, kernels_around(problem, hardware), threads, &stopped_);
        }));
  }

 private:
  std::atomic<bool> stopped_ = false;
  pid_t process_ = getpid();
  std::unique_ptr<std::list<std::future<void>>> running_ = std::make_unique<std::list<std::future<void>>>();
};

}  // namespace

std::vector<KernelSource> kernels_around(const Problem& problem, const Hardware& hardware) {
  std::vector<KernelSource> kernels;
  std::set<Index> tried;
  for (double ratio = 1; ratio <= kFarthest && kernels.size() < kMostKernels; ratio *= 1.02) {
    for (const double factor : {ratio, 1 / ratio}) {
      const auto batch = std::max<Index>(1, std::llround(factor * static_cast<double>(problem.batch)));
      if (!tried.insert(batch).second) continue;
      for (KernelSource& source : sources_of(Planner(with_size(problem, problem.steps, batch), hardware).stages())) {
        if (std::ranges::find(kernels, source) == kernels.end()) kernels.push_back(std::move(source));
      }
    }
  }
  return kernels;
}

void compile_ahead(const Runtime& runtime, const Task& task, std::span<const KernelSource> needed) {
  if (task.problem.backend != "auto") return;
  const auto [is_new, is_known] = note_size(task.problem);
  const auto is_missing = [&](const KernelSource& source) { return !is_compiled(runtime, source); };
  if (!is_new && !(is_known && std::ranges::any_of(needed, is_missing))) return;
  thread_local Jobs jobs;
  jobs.start(runtime, task.problem, task.hardware);
}

}  // namespace recurra::gpu
