#include "backends/cpu/strip_cell.hpp"

#include <algorithm>

namespace recurra::cpu {
namespace {

constexpr Index kTemporaries = 16 * StripCell::kWidth;  // on the stack

}  // namespace

StripCell::StripCell(const cell::Program& program, const Kernels<float>& kernels, Index input_gates,
                     Index recurrent_gates)
    : schedule_(program),
      arithmetic_(*kernels.arithmetic),
      lanes_(kernels.lanes),
      input_gates_(input_gates),
      recurrent_gates_(recurrent_gates),
      constants_(schedule_.sizes[kUniform]) {
  if (schedule_.sizes[kTemporary] > kTemporaries) {
    fail(ErrorKind::unsupported, "a model's cell holds over ", kTemporaries / kWidth, " values at once");
  }
  for (const Action& action : schedule_.once) {
    compute(arithmetic_, action, {{Rows<float>{constants_.data()}}});
  }
}

void StripCell::operator()(const CellRange<float>& range, const CellForward<float>& operands) const {
  alignas(kAlignment) std::array<float, kTemporaries> temporaries;
  // NOLINTNEXTLINE(*-const-cast): a step only reads them
  const Frame<float> frame = {{Rows<float>{const_cast<float*>(constants_.data())}, Rows<float>{temporaries.data()}}};
  const Schedule::Stage& stage = schedule_.stages.front();
  for (Index unit = range.first; unit < range.last; unit += kWidth) {
    // Narrow rows go side by side, to share each operation's call.
    const Index width = (std::min(kWidth, range.last - unit) + lanes_ - 1) & -lanes_;
    for (Index row = 0, rows = 0; row < range.rows; row += rows) {
      rows = range.rows == 1 ? 1 : std::min(kWidth / width, range.rows - row);
      for (const Action& action : stage.actions) {
        if (const cell::Op op = action.instruction->op; op == cell::Op::input) {
          const auto [from, apart] = source(action.leaf, operands, unit, unit - range.first);
          arithmetic_.take_vectors({from.from(row, 0), {}, {}, {frame[action.out].data, width}, rows, width}, apart);
        } else {
          arithmetic_.by_op[static_cast<int>(op)](frame.strip(action, rows * width));
        }
      }
      for (const Move& output : stage.outputs) {
        const Rows<float> to = (output.result == 0 ? operands.h : operands.c).from(row, unit);
        arithmetic_.take_vectors({{frame[output.from].data, width}, {}, {}, to, rows, width}, 1);
      }
    }
  }
}

std::pair<Rows<const float>, Index> StripCell::source(Index leaf, const CellForward<float>& operands, Index unit,
                                                      Index offset) const {
  if (leaf < cell::kRecurrentTerms) {
    return {operands.input.from(0, offset * input_gates_ + leaf * lanes_), input_gates_};
  }
  if (leaf < cell::kPreviousH) {
    return {operands.recurrent.from(0, offset * recurrent_gates_ + (leaf - cell::kRecurrentTerms) * lanes_),
            recurrent_gates_};
  }
  if (leaf < cell::kPeepholes) {
    return {leaf == cell::kPreviousH ? operands.previous_h.from(0, unit) : Rows<const float>(operands.c).from(0, unit),
            1};
  }
  return {{operands.peepholes[leaf - cell::kPeepholes] + unit, 0}, 1};
}

OnnxCells::OnnxCells(const Problem& problem, CellOptions variant, const InstructionSet& set)
    : options(std::move(variant)) {
  if (options.activations.empty() && !options.coupled) {
    compiled = set.variant(problem.cell, options.reset_before);
    return;
  }
  const Kernels<float> kernels = set.single_precision(problem.cell, DataType::float32);
  const Index gates = counts_of(problem.cell).gates;
  for (int direction = 0; direction < problem.directions(); ++direction) {
    std::deque<StripCell>& cells = by_direction[direction];
    for (const cell::Program& program : cell::unit_programs(problem.cell, options, direction, StripCell::kWidth)) {
      cells.emplace_back(program, kernels, gates, options.reset_before ? 2 - std::ssize(cells) : gates);
    }
  }
}

}  // namespace recurra::cpu
