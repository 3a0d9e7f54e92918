#include "stack/plan_cache.hpp"

#include <algorithm>

namespace recurra {

std::shared_ptr<const Plan> PlanCache::find(const Problem& problem) {
  const auto found =
      std::find_if(plans_.begin(), plans_.end(), [&](const auto& plan) { return plan->problem() == problem; });
  if (found == plans_.end()) {
    return nullptr;
  }
  plans_.splice(plans_.begin(), plans_, found);
  return plans_.front();
}

std::shared_ptr<const Plan> PlanCache::get(const Problem& problem) {
  std::unique_lock lock(mutex_);
  if (auto plan = find(problem)) {
    return plan;
  }
  // Planning may compile for seconds, and other threads' calls must not wait for that.
  lock.unlock();
  auto made = std::make_shared<const Plan>(problem);
  lock.lock();
  if (auto plan = find(problem)) {
    return plan;
  }
  plans_.push_front(made);
  if (plans_.size() > capacity_) {
    plans_.pop_back();
  }
  return made;
}

}  // namespace recurra
