// Cell programs, and running them over a batch.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "backends/cpu/scan.hpp"
#include "backends/gpu/scan/scan.hpp"
#include "bindings.hpp"
#include "cell/derive.hpp"
#include "cell/stock.hpp"
#include "core/memory.hpp"

namespace recurra {
namespace {

using cell::Program;
using cell::Value;

Value add(Program& program, const std::string& op, Index width, std::vector<Value> operands, double number,
          Index extent, std::vector<Index> columns) {
  return program.add({cell::op_named(op), width, std::move(operands), number, extent, std::move(columns)});
}

auto derive(const Program& forward, const std::vector<bool>& seeded, const std::vector<bool>& wanted) {
  cell::Derivative derivative = cell::derive(forward, seeded, wanted);
  std::vector<std::tuple<Index, Index, Index>> gradients;
  gradients.reserve(derivative.gradients.size());
  for (const auto [leaf, result, left] : derivative.gradients) {
    gradients.emplace_back(leaf, result, left);
  }
  return std::pair(std::move(derivative.program), gradients);
}

auto instructions(const Program& program) {
  std::vector<std::tuple<std::string_view, Index, std::vector<Value>, double, Index>> all;
  all.reserve(program.size());
  for (Value value = 0; value < program.size(); ++value) {
    const cell::Instruction& each = program[value];
    all.emplace_back(name_of(each.op), each.width, each.operands, each.number, each.extent);
  }
  return all;
}

std::vector<Value> results(const Program& program) {
  std::vector<Value> all = program.outputs();
  for (const auto [state, next] : program.updates()) {
    all.push_back(next);
  }
  return all;
}

Program unit_program(CellKind kind, bool clips) {
  return cell::unit_programs(kind, {}, 0, 1, clips ? cell::Bounds::of_c : cell::Bounds::nothing).front();
}

Program layer_program(CellKind kind, const std::vector<std::tuple<Activation::Kind, double, double>>& activations,
                      bool reset_before, Index hidden, bool biased, bool masked) {
  CellOptions options = {.reset_before = reset_before};
  for (const auto& [which, alpha, beta] : activations) {
    options.activations.push_back({which, alpha, beta});
  }
  return cell::layer_program(kind, options, hidden, biased, masked);
}

void bind_stock(nb::module_& module) {
  using Kind = Activation::Kind;
  nb::enum_<Kind>(module, "Activation")
      .value("sigmoid", Kind::sigmoid)
      .value("tanh", Kind::tanh)
      .value("relu", Kind::relu)
      .value("affine", Kind::affine)
      .value("leaky_relu", Kind::leaky_relu)
      .value("hard_sigmoid", Kind::hard_sigmoid)
      .value("elu", Kind::elu)
      .value("softsign", Kind::softsign)
      .value("softplus", Kind::softplus)
      .value("selu", Kind::selu)
      .value("silu", Kind::silu)
      .value("hard_silu", Kind::hard_silu)
      .value("gelu", Kind::gelu)
      .value("mish", Kind::mish)
      .value("relu6", Kind::relu6)
      .value("exponential", Kind::exponential);
  nb::class_<CellCounts>(module, "CellCounts")
      .def_ro("gates", &CellCounts::gates)
      .def_ro("summed", &CellCounts::summed)
      .def_ro("saved", &CellCounts::saved);
  module.def("counts_of", counts_of);
  module.def("unit_program", unit_program);
  module.def("layer_program", layer_program);
}

// For each leaf, whether the results depend on it.
std::vector<bool> reads(const Program& program) {
  const std::vector<bool> live = program.live();
  std::vector<bool> read;
  for (const Value leaf : program.leaves()) {
    read.push_back(live[leaf]);
  }
  return read;
}

// Of the outputs, and of the states.
auto result_widths(const Program& program) {
  std::pair<std::vector<Index>, std::vector<Index>> widths;
  for (const Value output : program.outputs()) {
    widths.first.push_back(program[output].width);
  }
  for (const auto [state, next] : program.updates()) {
    widths.second.push_back(program[state].width);
  }
  return widths;
}

// For each output, the leaf that each of its joined parts is, or -1.
std::vector<std::vector<Index>> repeated_leaves(const Program& program) {
  std::vector<std::vector<Index>> leaves;
  for (const Value output : program.outputs()) {
    leaves.emplace_back();
    for (const Value part : program[output].op == cell::Op::concat ? program[output].operands : std::vector{output}) {
      const auto leaf = std::ranges::find(program.leaves(), part);
      leaves.back().push_back(leaf == program.leaves().end() ? -1 : leaf - program.leaves().begin());
    }
  }
  return leaves;
}

using Leaves = std::vector<std::tuple<Address, Index, Index>>;

std::vector<cell::Operand> operands_of(const Leaves& leaves) {
  std::vector<cell::Operand> operands(leaves.size());
  std::ranges::transform(leaves, operands.begin(), [](const auto& leaf) {
    return cell::Operand{pointer(std::get<0>(leaf)), std::get<1>(leaf), std::get<2>(leaf)};
  });
  return operands;
}

std::vector<void*> results_at(const Addresses& addresses) {
  std::vector<void*> results(addresses.size());
  std::ranges::transform(addresses, results.begin(), pointer<>);
  return results;
}

void run(const cpu::Scan& scan, const Batch& batch, bool reverse, int threads, const Leaves& leaves,
         const Addresses& results) {
  const KeptMemory workspace(scan.workspace_bytes(batch, threads));
  scan.run({&batch, reverse, threads, operands_of(leaves), results_at(results)}, workspace.data());
}

auto make_on_gpu(const Program& program, gpu::ScanPrecision precision, std::vector<gpu::Stored> leaves,
                 std::vector<gpu::Stored> results, Index batch, int device, int share, std::string backend) {
  return gpu::make_scan(program,
                        {precision, std::move(leaves), std::move(results), batch, device, share, std::move(backend)});
}

void run_on_gpu(const gpu::Scan& scan, Index steps, Address lengths, bool reverse, const Leaves& leaves,
                const Addresses& results, Address workspace, Address stream) {
  scan.run({steps, pointer<const Index>(lengths), reverse, operands_of(leaves), results_at(results), pointer(workspace),
            pointer(stream)});
}

}  // namespace

void bind_cell(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def(nb::init<>())
      .def("add", add)
      .def("add_output", &Program::add_output)
      .def("add_update", &Program::add_update)
      .def("copy", [](const Program& program) { return program; })
      .def("saved_values", cell::saved_values)
      .def("derive", derive)
      .def("text", &Program::to_text)
      .def("instructions", instructions)
      .def("results", results)
      .def("reads", reads)
      .def("repeated_leaves", repeated_leaves)
      .def("result_widths", result_widths);
  bind_stock(module);
  nb::class_<cpu::Scan>(module, "Scan")
      .def_static("make", cpu::make_scan)
      .def("instruction_set", &cpu::Scan::instruction_set)
      .def("explain", &cpu::Scan::explain)
      .def("may_overwrite", &cpu::Scan::may_overwrite)
      .def("run", run, WithoutGil());

  nb::enum_<gpu::Stored>(module, "Stored")
      .value("float32", gpu::Stored::float32)
      .value("float16", gpu::Stored::float16)
      .value("bfloat16", gpu::Stored::bfloat16)
      .value("float64", gpu::Stored::float64)
      .value("bool", gpu::Stored::truth);
  nb::enum_<gpu::ScanPrecision>(module, "ScanPrecision")
      .value("ten_bits", gpu::ScanPrecision::ten_bits)
      .value("float32", gpu::ScanPrecision::float32)
      .value("float64", gpu::ScanPrecision::float64);
  module.attr("MOST_SCAN_TENSORS") = gpu::kMostScanTensors;
  nb::class_<gpu::Scan>(module, "GpuScan")
      .def_static("make", make_on_gpu, WithoutGil())
      .def("strategy", &gpu::Scan::strategy)
      .def("explain", &gpu::Scan::explain)
      .def("works_in_place", &gpu::Scan::works_in_place)
      .def("workspace_bytes", &gpu::Scan::workspace_bytes)
      .def("run", run_on_gpu, WithoutGil());
}

}  // namespace recurra
