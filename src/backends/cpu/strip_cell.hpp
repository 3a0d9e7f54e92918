#pragma once

#include <deque>

#include "backends/cpu/schedule.hpp"
#include "cell/stock.hpp"

namespace recurra::cpu {

// One of `cell::unit_programs`, in the place of a compiled CellKernel.
class StripCell {
 public:
  static constexpr Index kWidth = 256;  // of the program

  StripCell(const cell::Program& program, const Kernels<float>& kernels, Index input_gates, Index recurrent_gates);

  void operator()(const CellRange<float>& range, const CellForward<float>& operands) const;

 private:
  // Where a leaf's numbers start, and how many vectors apart they lie.
  [[nodiscard]] std::pair<Rows<const float>, Index> source(Index leaf, const CellForward<float>& operands, Index unit,
                                                           Index offset) const;

  Schedule schedule_;
  const Operations<float>& arithmetic_;
  Index lanes_, input_gates_, recurrent_gates_;
  std::vector<float> constants_;
};

// The cells of a Model that is not plain: for each direction, one for each recurrent product of a step.
struct OnnxCells {
  OnnxCells(const Problem& problem, CellOptions variant, const InstructionSet& set);

  CellOptions options;
  OnnxKernels<float> compiled{};  // where there are any, since a small layer takes up to twice as long as a program
  std::array<std::deque<StripCell>, 2> by_direction;  // otherwise
};

}  // namespace recurra::cpu
