// Takes cell programs through a vendor's real compiler, with no device.
#pragma once

#include <gtest/gtest.h>

#include "backends/gpu/scan/scan.hpp"
#include "cell/stock.hpp"
#include "cell/term.hpp"
#include "gpu/helpers.hpp"

namespace recurra::gpu {

// Whatever it loads does nothing.
class IdleRuntime final : public Runtime {
 public:
  IdleRuntime(DeviceProperties device, std::unique_ptr<Compiler> compiler)
      : device_(std::move(device)), compiler_(std::move(compiler)) {}

  [[nodiscard]] const DeviceProperties& properties() const override { return device_; }
  [[nodiscard]] const Compiler& compiler() const override { return *compiler_; }
  void enter() const override {}
  void leave() const noexcept override {}
  void zero(void* /*memory*/, Index /*bytes*/, void* /*stream*/) const override {}
  std::unique_ptr<Kernel> load(const std::vector<std::byte>& /*binary*/, const std::string& /*name*/) override {
    return std::make_unique<Idle>();
  }
  std::shared_ptr<const Gemm> plan(const GemmShape& /*shape*/) override { return std::make_shared<Idle>(); }

 private:
  struct Idle final : Kernel, Gemm {
    void launch(const LaunchShape& /*shape*/, const void* /*arguments*/, void* /*stream*/) const override {}
    [[nodiscard]] int resident(const LaunchShape& shape) const override { return static_cast<int>(shape.blocks); }
    [[nodiscard]] Usage usage() const override { return {}; }
    [[nodiscard]] Index workspace_bytes() const override { return 0; }
    void run(const void* /*a*/, const void* /*b*/, void* /*c*/, bool /*accumulate*/, void* /*workspace*/,
             void* /*stream*/) const override {}
  };

  DeviceProperties device_;
  std::unique_ptr<Compiler> compiler_;
};

// One cell has a product, a sum, a table and every operation. Each strategy gets it in another type.
inline void expect_cells_to_compile(const DeviceProperties& device, std::unique_ptr<Compiler> compiler) {
  using cell::Op;
  static auto& runtimes = *new std::vector<std::unique_ptr<Runtime>>;  // the caches know them by their addresses
  Runtime& runtime = *runtimes.emplace_back(std::make_unique<IdleRuntime>(device, std::move(compiler)));
  cell::Program program = cell::layer_program(CellKind::tanh, {}, 40, true, true);
  cell::Term term = {&program, program.outputs().front()};
  for (auto op = static_cast<int>(Op::add); op <= static_cast<int>(Op::round); ++op) {
    const auto each = static_cast<Op>(op);
    term = each <= Op::equal ? term(each, 2.0) : (each == Op::select ? select(term, term, 1.0) : term(each));
  }
  program.add_output(program.add({Op::sum, 1, {program.add({Op::gather, 3, {term.value}, 0, 0, {7, 2, 30}})}}));
  for (const auto& [backend, stored] : {std::pair{"block", Stored::float32},
                                        {"cluster", Stored::float16},
                                        {"grid", Stored::float64},
                                        {"grid", Stored::bfloat16},
                                        {"stepwise", Stored::bfloat16}}) {
    if (backend == std::string_view("cluster") && !device.clusters) continue;
    ScanProblem problem = {stored == Stored::float64 ? ScanPrecision::float64 : ScanPrecision::float32,
                           std::vector(program.leaves().size(), stored),
                           {stored, Stored::truth, stored},
                           3};
    problem.backend = backend;
    EXPECT_EQ(error_of([&] { EXPECT_EQ(make_scan(runtime, program, problem)->strategy(), backend); }), "");
  }
}

}  // namespace recurra::gpu
