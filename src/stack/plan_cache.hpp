#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include "stack/plan.hpp"

namespace recurra {

// The plans of the problems that were asked for last. Threads may share it, and a plan outlives its place in it.
class PlanCache {
 public:
  explicit PlanCache(std::size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const Plan> get(const Problem& problem);

 private:
  std::shared_ptr<const Plan> find(const Problem& problem);  // with the mutex held

  std::size_t capacity_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const Plan>> plans_;  // the most recent first
};

}  // namespace recurra
