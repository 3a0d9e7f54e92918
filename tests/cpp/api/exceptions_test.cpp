// Makes the library's own allocations throw, and expects a status in place of each exception.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>
#include <recurra/recurra.hpp>
#include <typeinfo>
#include <utility>

namespace {

int allocations_left = -1;  // before one throws; negative for never
void (*raise_failure)() = nullptr;

}  // namespace

// NOLINTBEGIN(*-no-malloc, *-owning-memory)
void* operator new(std::size_t bytes) {
  if (allocations_left >= 0 && allocations_left-- == 0) raise_failure();
  return std::malloc(bytes + 1);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc, *-owning-memory)

namespace recurra::test {
namespace {

void expect_from_every_allocation(recurra_status expected, void (*failure)()) {
  Config config;
  config.input_size = config.hidden_size = config.layers = 2;
  config.flags = RECURRA_TRAINING;
  const Batch batch = Batch::dense(3, 2);
  raise_failure = failure;
  for (int allowed = 0;; ++allowed) {
    recurra_plan* plan = nullptr;
    allocations_left = allowed;
    const recurra_status status = recurra_plan_create(&config, batch.get(), &plan);
    const bool threw = std::exchange(allocations_left, -1) < 0;
    recurra_plan_destroy(plan);
    if (!threw) {
      EXPECT_EQ(status, RECURRA_OK);
      EXPECT_GT(allowed, 0);
      return;
    }
    if (status == RECURRA_OK) continue;  // a string stream keeps its own failure to itself
    EXPECT_EQ(status, expected) << "at allocation " << allowed << ": " << recurra_last_error();
    EXPECT_EQ(plan, nullptr);
  }
}

TEST(CApi, RunningOutOfMemoryAnywhereInPlanningIsAStatus) {
  expect_from_every_allocation(RECURRA_OUT_OF_MEMORY, [] { throw std::bad_alloc(); });
  EXPECT_STREQ(recurra_last_error(), "the host is out of memory");
}

TEST(CApi, NoOtherExceptionCrossesItEither) {
  expect_from_every_allocation(RECURRA_INTERNAL_ERROR, [] { throw std::bad_cast(); });
  expect_from_every_allocation(RECURRA_INTERNAL_ERROR, [] { throw 7; });
  EXPECT_STREQ(recurra_last_error(), "an exception of unknown type was thrown");
}

}  // namespace
}  // namespace recurra::test
