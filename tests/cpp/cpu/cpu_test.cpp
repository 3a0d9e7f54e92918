#include <sys/mman.h>

#include <algorithm>

#include "cpu/instruction_sets.hpp"
#include "stack/plan.hpp"
#include "support/refusal.hpp"

namespace recurra::test {
namespace {

Problem one_step(const std::string& backend) {
  return with_batch({.input = 1, .hidden = 1, .backend = backend}, Batch::dense(1, 1));
}

TEST(Cpu, TheBestInstructionSetIsTheDefaultAndEachCanBeForced) {
  const std::vector<std::string> names = cpu::instruction_sets();
  EXPECT_EQ(names.back(), "baseline");
  EXPECT_EQ(Plan(one_step("auto")).explain()[0].kernel, names.front());
  for (const std::string& name : names) {
    EXPECT_EQ(Plan(one_step(name)).explain()[0].kernel, name);
  }
}

TEST(Cpu, AnotherProcessorsInstructionSetIsRefusedByName) {
  const std::string foreign = cpu::instruction_sets().front() == "neon" ? "avx2" : "neon";
  EXPECT_TRUE(refuses([&] { cpu::make_backend(one_step(foreign)); }, foreign, ErrorKind::unsupported));
}

TEST(Cpu, AnExtensionThatASetLacksIsRefusedByName) {
  EXPECT_EQ(Plan(one_step("baseline:none")).explain()[0].kernel, "baseline");
  EXPECT_TRUE(refuses([] { Plan(one_step("baseline:amx")); }, "no extension \"amx\"", ErrorKind::unsupported));
}

TEST(Cpu, ScratchInInferenceDoesNotGrowWithTheSequenceLength) {
  const auto scratch = [](Index steps) {
    const Problem problem = {.input = 40, .hidden = 64, .direction = Direction::both, .threads = 4};
    return cpu::make_backend(with_batch(problem, Batch::dense(steps, 8)))->plan(0, 1)->scratch_bytes(Pass::forward);
  };
  EXPECT_EQ(scratch(1000), scratch(10'000'000));
}

// Only the last sequence of the large batch has any steps, so only its pages of x ever exist.
TEST(Cpu, ElementsPastTwoToTheThirtyTwoAreReached) {
  const Problem problem = {.cell = CellKind::tanh, .input = Index{1} << 15, .hidden = 1, .bias = false};
  std::vector<Index> lengths((Index{1} << 17) + 2, 0);
  lengths.back() = 1;
  const Batch batch = Batch::padded(1, lengths);
  const Plan plan(with_batch(problem, batch));

  const Index elements = batch.rows() * problem.input;
  auto* x = static_cast<float*>(
      mmap(nullptr, 4 * elements, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (x == MAP_FAILED) {
    GTEST_SKIP() << "16 GiB of address space is not to be had";
  }
  x[elements - 1] = 100;
  const std::vector<float> ones(problem.input, 1);
  const Weights weights = {.input = ones.data(), .recurrent = ones.data()};
  const Buffer workspace(plan.workspace_bytes(Pass::forward));
  std::vector<float> y(batch.rows(), -1);
  plan.forward({.workspace = workspace.data()}, {.batch = &batch, .weights = {&weights, 1}, .x = x}, {.y = y.data()});
  munmap(x, 4 * elements);

  EXPECT_EQ(y.back(), 1);
  EXPECT_EQ(std::ranges::count(y, 0), batch.rows() - 1);
}

}  // namespace
}  // namespace recurra::test
