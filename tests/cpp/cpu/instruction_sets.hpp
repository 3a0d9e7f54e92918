#pragma once

#include <gtest/gtest.h>

#include <string>

#include "backends/cpu/cpu.hpp"
#include "support/differential.hpp"

namespace recurra::test {

constexpr std::initializer_list<CellKind> kCells = {CellKind::lstm, CellKind::gru, CellKind::tanh, CellKind::relu};
constexpr std::initializer_list<DataType> kTypes = {DataType::float32, DataType::float16, DataType::bfloat16,
                                                    DataType::float64};
constexpr std::initializer_list<BatchKind> kBatchKinds = {BatchKind::dense, BatchKind::packed, BatchKind::padded};

// Its tests run once for each instruction set of this processor, which is in their names.
class OnEachInstructionSet : public testing::TestWithParam<std::string> {
 public:
  static auto all() { return testing::ValuesIn(cpu::instruction_sets()); }
  static std::string name(const testing::TestParamInfo<std::string>& info) { return info.param; }

 protected:
  // For training, on this instruction set, with all its threads however few the cores.
  static Problem trained(Problem problem) {
    problem.training = true;
    problem.oversubscribe = true;
    problem.backend = GetParam();
    return problem;
  }
};

// Names of back ends that between them have every way to multiply narrow numbers.
std::vector<std::string> narrow_backends();

}  // namespace recurra::test
