#include "cell/program.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace recurra::cell {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"parameter", "context",    "input",    "state",  "matrix",  "constant", "incoming",
     "add",       "subtract",   "multiply", "divide", "power",   "maximum",  "minimum",
     "less",      "less_equal", "equal",    "select", "copy",    "sigmoid",  "tanh",
     "exp",       "expm1",      "log",      "log1p",  "sqrt",    "erf",      "sin",
     "cos",       "atan",       "round",    "detach", "custom",  "slice",    "concat",
     "broadcast", "gather",     "scatter",  "sum",    "largest", "product",  "product_transposed"});
static_assert(kNames.size() == kOps);

bool all_below(const std::vector<Index>& columns, Index width) {
  return std::ranges::all_of(columns, [&](Index column) { return column >= 0 && column < width; });
}

}  // namespace

Op op_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail(ErrorKind::invalid_argument, "there is no operation '", name, "'; a cell has ", listed(kNames));
  }
  return static_cast<Op>(found - kNames.begin());
}

std::string_view name_of(Op op) { return kNames.at(static_cast<int>(op)); }

bool Program::is_row(Value value) const { return value >= 0 && value < size() && (*this)[value].op != Op::matrix; }

bool Program::is_valid(const Instruction& instruction) const {
  const auto& [op, width, operands, number, extent, columns] = instruction;
  const auto count = std::ssize(operands);
  std::vector<Index> widths;
  for (Index i = 0; i < count; ++i) {
    const bool needs_matrix = is_product(op) && i == 1;
    if (operands[i] < 0 || operands[i] >= size() || is_row(operands[i]) == needs_matrix) {
      return false;
    }
    widths.push_back((*this)[operands[i]].width);
  }
  if (op <= Op::incoming) {
    return count == 0 && (op != Op::matrix || extent > 0);
  }
  if (is_elementwise(op) || op == Op::detach) {
    const Index needed = op == Op::select ? 3 : (op <= Op::equal ? 2 : 1);
    return count == needed && std::ranges::count(widths, width) == count;
  }
  if (is_product(op)) {
    const bool plain = op == Op::product;
    return count == 2 && (*this)[operands[1]].extent == (plain ? widths[0] : width) &&
           widths[1] == (plain ? width : widths[0]);
  }
  if (op == Op::custom) {
    bool paired = count >= 2 && count % 2 == 0 && widths[0] == width && (*this)[operands[1]].op == Op::incoming;
    for (Index i = 0; paired && i < count; i += 2) {
      paired = widths[i] == widths[i + 1];
    }
    return paired;
  }
  if (op == Op::concat) {
    Index total = 0;
    for (const Index each : widths) {
      total += each;
    }
    return total == width;
  }
  if (count != 1) {
    return false;
  }
  if (op == Op::gather || op == Op::scatter) {
    const bool gathers = op == Op::gather;
    return std::ssize(columns) == (gathers ? width : widths[0]) && all_below(columns, gathers ? widths[0] : width);
  }
  if (op == Op::slice) {
    return extent >= 0 && extent <= widths[0] - width;
  }
  return (op == Op::broadcast ? widths[0] : width) == 1;
}

Value Program::add(Instruction instruction) {
  if (size() == kMaxInstructions) {
    fail(ErrorKind::unsupported, "a cell has over ", kMaxInstructions, " instructions, which is the limit");
  }
  if (instruction.width < 1 || !is_valid(instruction)) {
    fail(ErrorKind::invalid_argument, "instruction ", size(), " of a cell, a ", name_of(instruction.op), " of width ",
         instruction.width, ", does not fit its operands: ", listed(instruction.operands));
  }
  if (is_leaf(instruction.op)) {
    leaves_.push_back(size());
  }
  instructions_.push_back(std::move(instruction));
  return size() - 1;
}

void Program::add_output(Value value) {
  if (!is_row(value)) {
    fail(ErrorKind::invalid_argument, "value ", value, " cannot be an output of its cell");
  }
  outputs_.push_back(value);
}

void Program::add_update(Value state, Value next) {
  if (!is_row(state) || !is_row(next) || (*this)[state].op != Op::state ||
      (*this)[state].width != (*this)[next].width || std::ranges::count(updates_, state, &Update::state) > 0) {
    fail(ErrorKind::invalid_argument, "value ", next, " cannot be the next of value ", state, " in its cell");
  }
  updates_.push_back({state, next});
}

std::string Program::to_text() const {
  const auto list = [](const auto& numbers) {
    std::string all = text(' ', numbers.size());
    for (const auto number : numbers) {
      all += text(' ', number);
    }
    return all;
  };
  std::string written = text(size());
  for (const auto& [op, width, operands, number, extent, columns] : instructions_) {
    written += text(' ', name_of(op), ' ', width, list(operands), ' ', std::bit_cast<Index>(number), ' ', extent,
                    list(columns));
  }
  written += text(list(outputs_), ' ', updates_.size());
  for (const auto [state, next] : updates_) {
    written += text(' ', state, ' ', next);
  }
  return written;
}

Program Program::from_text(const std::string& written) {
  std::istringstream in(written);
  const auto next = [&]<class T>(T value) {
    if (!(in >> value)) {
      fail(ErrorKind::invalid_argument, "the text of a cell program is cut short");
    }
    return value;
  };
  const auto list = [&]<class T>(T type) {
    std::vector<T> numbers;
    std::generate_n(std::back_inserter(numbers), next(0), [&] { return next(type); });
    return numbers;
  };
  Program program;
  for (Value count = next(0); count > 0; --count) {
    program.add({op_named(next(std::string())), next(Index{}), list(0), std::bit_cast<double>(next(Index{})),
                 next(Index{}), list(Index{})});
  }
  for (const Value output : list(0)) {
    program.add_output(output);
  }
  for (int count = next(0); count > 0; --count) {
    const Value state = next(0);
    program.add_update(state, next(0));
  }
  return program;
}

std::vector<bool> Program::live() const {
  std::vector<bool> needed(size());
  for (const Value value : outputs_) {
    needed[value] = true;
  }
  for (const auto [state, next] : updates_) {
    needed[state] = needed[next] = true;
  }
  for (Value value = size() - 1; value >= 0; --value) {
    const std::span operands = (*this)[value].operands;
    for (const Value operand : (*this)[value].op == Op::custom ? operands.first(1) : operands) {
      needed[operand] = needed[operand] || needed[value];
    }
  }
  return needed;
}

}  // namespace recurra::cell
