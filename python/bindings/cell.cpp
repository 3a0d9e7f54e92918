// Cell programs, and running them over a batch.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "backends/cpu/scan.hpp"
#include "bindings.hpp"
#include "cell/derive.hpp"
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

void run(const cpu::Scan& scan, const Batch& batch, bool reverse, int threads,
         const std::vector<std::tuple<Address, Index, Index>>& leaves, const Addresses& addresses) {
  std::vector<cpu::Operand> operands(leaves.size());
  std::ranges::transform(leaves, operands.begin(), [](const auto& leaf) {
    return cpu::Operand{pointer(std::get<0>(leaf)), std::get<1>(leaf), std::get<2>(leaf)};
  });
  std::vector<void*> results(addresses.size());
  std::ranges::transform(addresses, results.begin(), pointer<>);
  const KeptMemory workspace(scan.workspace_bytes(batch, threads));
  scan.run({&batch, reverse, threads, operands, results}, workspace.data());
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
      .def("reads", reads)
      .def("result_widths", result_widths);
  nb::class_<cpu::Scan>(module, "Scan")
      .def_static("make", cpu::make_scan)
      .def("instruction_set", &cpu::Scan::instruction_set)
      .def("explain", &cpu::Scan::explain)
      .def("run", run, WithoutGil());
}

}  // namespace recurra
