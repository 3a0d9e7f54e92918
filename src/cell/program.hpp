#pragma once

#include <string_view>
#include <vector>

#include "core/sizes.hpp"

// A cell as a value: one step of one sequence, in static single assignment. Each value is a row of numbers.
namespace recurra::cell {

enum class Op {
  // Leaves. A call gives a tensor for each, in the order in which they stand.
  parameter,  // the same for every step and sequence
  context,    // the same for every step of a sequence
  input,
  state,
  matrix,  // [extent, width]

  constant,
  incoming,  // the gradient that reaches a `custom`, for its rules to read

  // Each unit alone. A truth is 1 or 0, and NaN passes through `maximum` and `minimum`.
  add,
  subtract,
  multiply,
  divide,
  power,
  maximum,
  minimum,
  less,
  less_equal,
  equal,
  select,  // the second operand where the first is not 0, and elsewhere the third
  copy,
  sigmoid,
  tanh,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  erf,
  sin,
  cos,
  atan,
  round,  // ties go to even

  // The first operand, with another gradient.
  detach,
  custom,  // then come its `incoming`, and pairs of a value and the gradient which that value is to get

  // Cutting and joining.
  slice,  // from the column `extent` on
  concat,
  broadcast,
  gather,   // result[i] = operand[columns[i]]
  scatter,  // result[columns[i]] += operand[i]

  // Across units.
  sum,
  largest,  // has no gradient: it is for shifts that cancel, as in a softmax
  product,  // of a row and a matrix
  product_transposed,
};
constexpr int kOps = static_cast<int>(Op::product_transposed) + 1;
constexpr Index kMaxInstructions = 1 << 16;

constexpr bool is_leaf(Op op) { return op <= Op::matrix; }
constexpr bool is_elementwise(Op op) { return op >= Op::add && op <= Op::round; }
constexpr bool is_product(Op op) { return op == Op::product || op == Op::product_transposed; }
Op op_named(std::string_view name);
std::string_view name_of(Op op);

using Value = int;  // the number of the instruction that makes it

struct Instruction {
  Op op;
  Index width;
  std::vector<Value> operands = {};
  double number = 0;  // of a constant
  Index extent = 0;
  std::vector<Index> columns = {};
};

// A call's results are each step's outputs, and then the last value of each state.
class Program {
 public:
  struct Update {
    Value state, next;
  };

  // These throw unless the program stays valid. A state is updated at most once.
  Value add(Instruction instruction);
  void add_output(Value value);
  void add_update(Value state, Value next);

  [[nodiscard]] Value size() const { return static_cast<Value>(instructions_.size()); }
  [[nodiscard]] const Instruction& operator[](Value value) const { return instructions_[value]; }
  [[nodiscard]] const std::vector<Value>& leaves() const { return leaves_; }
  [[nodiscard]] const std::vector<Value>& outputs() const { return outputs_; }
  [[nodiscard]] const std::vector<Update>& updates() const { return updates_; }

  // For passing it through a compiler that takes text. It is no format to store.
  [[nodiscard]] std::string to_text() const;
  static Program from_text(const std::string& written);

  // For each value, whether the results depend on it.
  [[nodiscard]] std::vector<bool> live() const;

 private:
  [[nodiscard]] bool is_row(Value value) const;
  [[nodiscard]] bool is_valid(const Instruction& instruction) const;

  std::vector<Instruction> instructions_;
  std::vector<Value> leaves_, outputs_;
  std::vector<Update> updates_;
};

}  // namespace recurra::cell
