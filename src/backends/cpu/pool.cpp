#include "backends/cpu/pool.hpp"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <thread>

#include "backends/cpu/threads.hpp"

namespace recurra::cpu {
namespace {

class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    work_ = nullptr;
    for (Worker& worker : workers_) {
      worker.start.advance();
      worker.thread.join();
    }
  }

  // A forked child has a copy of its parent's pool, but none of the threads.
  [[nodiscard]] bool inherited() const { return process_ != getpid(); }

  void run(int threads, const std::function<void(int, int)>& work) {
    while (size() < threads && hire()) {
    }
    work_ = &work;
    count_ = std::min(threads, size());
    for (int index = 1; index < count_; ++index) {
      workers_[index - 1].start.advance();
    }
    work(0, count_);
    finish_.wait(count_);
  }

 private:
  struct alignas(kAlignment) Worker {
    Signal start;
    std::thread thread;
  };

  [[nodiscard]] int size() const { return static_cast<int>(workers_.size()) + 1; }

  bool hire() {
    const int index = size();
    Worker& worker = workers_.emplace_back();
    try {
      worker.thread = std::thread([this, &worker, index] { serve(worker.start, index); });
      return true;
    } catch (const std::system_error&) {
      workers_.pop_back();
      return false;
    }
  }

  void serve(Signal& start, int index) {
    for (std::uint32_t calls = 0;; ++calls) {
      start.wait_while(calls);
      if (work_ == nullptr) {
        return;
      }
      (*work_)(index, count_);
      finish_.wait(count_);
    }
  }

  Barrier finish_;
  std::deque<Worker> workers_;
  const std::function<void(int, int)>* work_ = nullptr;
  int count_ = 0;
  pid_t process_ = getpid();
};

struct Disband {
  void operator()(const Pool* pool) const {
    if (!pool->inherited()) {
      delete pool;
    }
  }
};

}  // namespace

void run_on_own_threads(int threads, const std::function<void(int index, int count)>& work) {
  thread_local std::unique_ptr<Pool, Disband> pool;
  if (pool == nullptr || pool->inherited()) {
    pool.reset(new Pool);
  }
  pool->run(threads, work);
}

}  // namespace recurra::cpu
