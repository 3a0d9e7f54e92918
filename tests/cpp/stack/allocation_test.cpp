#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>

#include "stack/model.hpp"
#include "support/host_call.hpp"

namespace {

std::atomic<int> allocations = 0;

void* counted(void* memory) {
  ++allocations;
  return memory;
}

}  // namespace

// glibc lets a program replace its allocator, which operator new also calls.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_realloc(void* memory, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept { return counted(__libc_malloc(bytes)); }
void* calloc(std::size_t count, std::size_t bytes) noexcept { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* memory, std::size_t bytes) noexcept { return counted(__libc_realloc(memory, bytes)); }
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  return counted(__libc_memalign(alignment, bytes));
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier, readability-*)

namespace recurra::test {
namespace {

void expect_no_allocation(Problem problem, const Batch& batch) {
  problem.resets = true;
  const int before_planning = allocations;
  const Plan plan(with_batch(problem, batch));
  ASSERT_GT(allocations, before_planning) << "allocations are not being counted";

  const Options options{.resets = 0.1, .cell_states = true};
  const HostCall call(plan, batch, random_operands(problem, batch, options), options);
  const int before = allocations;
  plan.forward(call.forward_place, call.inputs, call.outputs);
  if (problem.training) {
    plan.backward(call.backward_place, call.inputs, call.gradients);
  }
  const int made = allocations - before;
  EXPECT_EQ(made, 0) << describe(plan.problem());
}

TEST(Plan, RunningOnOneThreadNeverAllocatesEvenTheFirstTime) {
  for (const DataType type : {DataType::float32, DataType::bfloat16}) {
    for (const BatchKind kind : {BatchKind::dense, BatchKind::packed, BatchKind::padded}) {
      for (const Index steps : {1, 40}) {
        for (const bool training : {false, true}) {
          expect_no_allocation({.type = type,
                                .input = 7,
                                .hidden = 33,
                                .projection = 9,
                                .layers = 3,
                                .direction = Direction::both,
                                .dropout = 0.2,
                                .training = training},
                               random_batch(kind, steps, 5));
        }
      }
    }
  }
}

TEST(Stream, NeverAllocatesOnceMadeEvenInItsFirstStep) {
  const std::vector<float> values(std::size_t{4} * 200 * 200, 0.01F);
  const std::vector<Weights> weights(2, {values.data(), values.data(), values.data(), values.data()});
  for (const CellKind cell : {CellKind::lstm, CellKind::gru, CellKind::tanh}) {
    for (const Index sequences : {1, 200}) {
      CellOptions variant = {.reset_before = cell == CellKind::gru};
      variant.activations.resize(cell == CellKind::tanh ? 1 : 0, {Activation::Kind::softsign});
      const Model model = Model::quantized({.cell = cell, .input = 7, .hidden = 200, .layers = 2, .threads = 4},
                                           {.weights = weights, .variant = variant},
                                           cell == CellKind::tanh ? Precision::float32 : Precision::int8);
      std::vector<float> results(values.size());
      const int before_making = allocations;
      Stream stream(model, sequences);
      const int before = allocations;
      for (Index steps = 1; steps <= 3; ++steps) {
        stream.run(steps, values.data(), results.data());
        stream.reset(std::array<Index, 1>{0});
        stream.get_state(results.data(), nullptr);
        stream.set_state(results.data(), nullptr);
      }
      const int made = allocations - before;
      EXPECT_GT(before, before_making) << "allocations are not being counted";
      EXPECT_EQ(made, 0) << describe(stream.problem());
    }
  }
}

}  // namespace
}  // namespace recurra::test
