// AMD's real compiler, with no device. `make test-hip` installs it.
#include "backends/gpu/vendor/hip/compiler.hpp"

#include <gtest/gtest.h>

#include <set>

#include "backends/gpu/planner.hpp"
#include "backends/gpu/probes/bare_exchange.hpp"
#include "gpu/compiled_cells.hpp"
#include "gpu/helpers.hpp"
#include "gpu/hip/devices.hpp"
#include "gpu/hip/rocm.hpp"
#include "gpu/suite.hpp"

namespace recurra::gpu::hip {
namespace {

using enum CellKind;
using enum DataType;

class Hiprtc : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    RECURRA_NEED_ROCM(error_of([&] { compiler_ = make_compiler(); }));
  }

  [[nodiscard]] Hardware hardware() const { return {amd_device(GetParam()), {}}; }

  void expect_clean(const KernelSource& source) const {
    const Compiler::Result result = compiler_->compile(source, GetParam());
    EXPECT_EQ(std::string(reinterpret_cast<const char*>(result.binary.data()), 4), "\177ELF");
    EXPECT_TRUE(contains(result.log, "ScratchSize [bytes/lane]: 0 ")) << source.type << '\n' << result.log;
  }

  const Variable as_users_run_them_{"RECURRA_KERNEL_DEADLINE", nullptr};
  std::unique_ptr<Compiler> compiler_;
};
INSTANTIATE_TEST_SUITE_P(, Hiprtc, testing::Values("gfx90a", "gfx942", "gfx1100"),
                         [](const auto& architecture) { return std::string(architecture.param); });

TEST_P(Hiprtc, CompilesEveryKernelOfTheSuiteWithoutSpilling) {
  const auto kernels = suite_kernels(hardware());
  ASSERT_GT(kernels.size(), 20);
  for (const KernelSource& source : kernels) expect_clean(source);
}

// Between them these have each cell, type, strategy and small kernel that the suite lacks.
TEST_P(Hiprtc, CompilesWhatTheSuiteLeavesOutWithoutSpilling) {
  struct Case {
    const char* backend;
    CellKind cell;
    DataType type;
    Index projection;
  };
  Problem one_step = layer(gru, bfloat16, 1, 1);
  one_step.training = false;
  one_step.steps = one_step.rows = 1;
  std::set<KernelSource> sources = {exchange_source(Strategy::block), exchange_source(Strategy::grid),
                                    best(one_step, hardware())->sources().front()};
  for (const Case& each :
       {Case{"block", lstm, bfloat16, 24}, Case{"block", gru, float16, 0}, Case{"grid", tanh, bfloat16, 0},
        Case{"grid", gru, float64, 0}, Case{"stepwise", lstm, float64, 24}, Case{"stepwise", gru, float16, 0}}) {
    Problem problem = layer(each.cell, each.type, 67, 9);
    problem.backend = each.backend;
    problem.projection = each.projection;
    problem.batch_kind = BatchKind::padded;
    problem.layers = 2;
    problem.dropout = 0.5;
    for (const KernelSource& source : sources_of(Planner(problem, hardware()).stages())) sources.insert(source);
  }
  for (const KernelSource& source : sources) expect_clean(source);
}

TEST_P(Hiprtc, CompilesCellPrograms) { expect_cells_to_compile(amd_device(GetParam()), make_compiler()); }

TEST_P(Hiprtc, GivesWaitsADeadlineAndTakesAnArchitecturesFeatures) {
  const KernelSource waiting = exchange_source(Strategy::grid);
  const std::string target = text(GetParam(), GetParam()[3] == '9' ? ":sramecc+:xnack-" : "");
  const Variable deadline("RECURRA_KERNEL_DEADLINE", "1");
  EXPECT_NE(make_compiler()->compile(waiting, target).binary, compiler_->compile(waiting, target).binary);
  EXPECT_PRED2(contains, error_of([&] {
                 std::ignore = compiler_->compile({waiting.header, "absent", "Absent"}, target);
               }),
               "unknown type name 'Absent'");
}

}  // namespace
}  // namespace recurra::gpu::hip
