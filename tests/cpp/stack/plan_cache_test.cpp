#include "stack/plan_cache.hpp"

#include <gtest/gtest.h>

#include <array>
#include <thread>

namespace recurra {
namespace {

Problem with_steps(Index steps) { return with_batch({.input = 3, .hidden = 5}, Batch::dense(steps, 2)); }

TEST(PlanCache, EqualProblemsShareAPlanAndOthersDoNot) {
  PlanCache cache(4);
  const auto plan = cache.get(with_steps(1));
  EXPECT_EQ(cache.get(with_steps(2))->problem(), with_steps(2));
  EXPECT_EQ(cache.get(with_steps(1)), plan);
}

TEST(PlanCache, ThePlanUnusedForLongestLeavesAndStaysValid) {
  PlanCache cache(2);
  const auto first = cache.get(with_steps(1));
  const auto second = cache.get(with_steps(2));
  cache.get(with_steps(1));
  cache.get(with_steps(3));
  EXPECT_EQ(cache.get(with_steps(1)), first);
  EXPECT_NE(cache.get(with_steps(2)), second);
  EXPECT_EQ(second->problem(), with_steps(2));
}

TEST(PlanCache, ARefusedProblemDisplacesNothing) {
  PlanCache cache(1);
  const auto plan = cache.get(with_steps(1));
  EXPECT_THROW(cache.get(Problem{}), Error);
  EXPECT_EQ(cache.get(with_steps(1)), plan);
}

TEST(PlanCache, ThreadsThatAskAtOnceGetOnePlan) {
  PlanCache cache(2);
  std::array<std::shared_ptr<const Plan>, 8> plans;
  {
    std::array<std::jthread, 8> threads;
    for (std::size_t index = 0; index < threads.size(); ++index) {
      threads[index] = std::jthread([&, index] { plans[index] = cache.get(with_steps(7)); });
    }
  }
  for (const auto& plan : plans) {
    EXPECT_EQ(plan, cache.get(with_steps(7)));
  }
}

}  // namespace
}  // namespace recurra
