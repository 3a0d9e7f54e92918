#include "cell/emit.hpp"

#include <algorithm>
#include <map>

#include "cell/derive.hpp"
#include "cell/stock.hpp"
#include "cell/term.hpp"

namespace recurra::cell {
namespace {

using Names = std::map<Value, std::string>;

// Writes a program's values as the lines of a function, each when it is first asked for.
class Lines {
 public:
  // `late` names the leaves that a kernel waits for.
  Lines(const Program& program, Names leaves, const std::vector<Value>& late = {})
      : program_(program), names_(std::move(leaves)), late_(program.size()), readers_(program.size()) {
    const std::vector<bool> live = program.live();
    for (Value value = 0; value < program.size(); ++value) {
      late_[value] = std::ranges::count(late, value) > 0;
      for (const Value operand : program[value].operands) {
        late_[value] = late_[value] || late_[operand];
        readers_[operand] += live[value] ? 1 : 0;
      }
    }
    for (const Value output : program.outputs()) {
      ++readers_[output];
    }
  }

  std::string operator()(Value value) {
    if (!names_.contains(value)) {
      const Op op = program_[value].op;
      const std::string formula = expression(value);
      const bool is_short = op == Op::constant || op == Op::less || op == Op::less_equal || op == Op::custom;
      const auto [known, is_new] = by_formula_.emplace(formula, is_short ? formula : text("v", count_));
      if (is_new && !is_short) {
        text_ += text("    const V v", count_++, " = ", formula, ";\n");
      }
      names_[value] = known->second;
    }
    return names_[value];
  }

  std::string braced(const std::vector<Value>& values) {
    std::vector<std::string> names;
    names.reserve(values.size());
    for (const Value value : values) {
      names.push_back(value < 0 ? "V{}" : (*this)(value));
    }
    return text("{", listed(names), "}");
  }

  [[nodiscard]] const std::string& written() const { return text_; }

 private:
  // (late * a) * b becomes late * (a * b), which leaves one multiplication for after the wait.
  std::string product(Value late, Value early) {
    const Instruction& inner = program_[late];
    if (inner.op != Op::multiply || readers_[late] > 1 || late_[inner.operands[1]]) {
      return binary(late, " * ", early);
    }
    const std::string first = (*this)(inner.operands[0]);
    return text(first, " * (", binary(inner.operands[1], " * ", early), ")");
  }

  std::string binary(Value a, const char* sign, Value b) {
    const std::string first = (*this)(a);
    return first + sign + (*this)(b);
  }

  std::string expression(Value value) {
    const auto& [op, width, x, number, extent, columns] = program_[value];
    const std::map<Op, const char*> signs = {
        {Op::add, " + "}, {Op::subtract, " - "}, {Op::multiply, " * "}, {Op::less, " < "}, {Op::less_equal, " <= "}};
    if (op == Op::constant && (number == 0 || number == 1)) {
      return number == 0 ? "V{}" : "(V{} + 1)";
    }
    if (op == Op::subtract && (*this)(x[0]) == "V{}") {
      return "-" + (*this)(x[1]);
    }
    if (op == Op::multiply && late_[x[0]] && !late_[x[1]]) {
      return product(x[0], x[1]);
    }
    if (signs.contains(op)) {
      return binary(x[0], signs.at(op), x[1]);
    }
    if (op == Op::sigmoid || op == Op::tanh) {
      return text("Math::", name_of(op), "(", (*this)(x[0]), ")");
    }
    if (op == Op::select) {
      const std::string condition = (*this)(x[0]);
      return text(condition, " ? ", binary(x[1], " : ", x[2]));
    }
    if (op == Op::custom) {
      return (*this)(x[0]);
    }
    fail(ErrorKind::unsupported, "the compiled cells have no ", name_of(op));
  }

  const Program& program_;
  Names names_;
  std::map<std::string, std::string> by_formula_;
  std::vector<bool> late_;
  std::vector<int> readers_;
  std::string text_;
  int count_ = 0;
};

// A cell with backward. Forward saves each activation of the terms, so that backward needs the terms no more, and then
// whatever else backward reads but h.
class Trainable {
 public:
  Trainable(CellKind kind, std::string name)
      : name_(std::move(name)),
        forward_(unit_programs(kind, {}, 0, 1, Bounds::of_c).front()),
        live_(forward_.live()),
        states_(static_cast<int>(forward_.outputs().size())),
        copies_(forward_.size()) {
    while (gates_ < kRecurrentTerms && live_[kInputTerms + gates_]) {
      ++gates_;
    }
    while (summed_ < gates_ && sum_of(summed_) >= 0) {
      ++summed_;
    }
    cut();
  }

  std::string emit() {
    const std::string backward = backward_text();
    const auto count = [](const char* name, int value) {
      return text("  static constexpr int ", name, " = ", value, ";\n");
    };
    return text("struct ", name_, " {\n", count("gates", gates_), count("summed", summed_), count("states", states_),
                count("saved", static_cast<int>(saved_.size())),
                "  static constexpr bool reads_h = ", reads_h_ ? "true" : "false", ";\n\n", forward_text(), "\n",
                backward, "};\n\n");
  }

 private:
  // The sum of a gate's two terms, if that is all that reads them.
  [[nodiscard]] Value sum_of(int gate) const {
    const std::vector<Value> terms = {kInputTerms + gate, kRecurrentTerms + gate};
    Value sum = -1;
    for (Value value = 0; value < forward_.size(); ++value) {
      const std::vector<Value>& operands = forward_[value].operands;
      if (live_[value] && std::ranges::find_first_of(operands, terms) != operands.end()) {
        if (operands != terms || forward_[value].op != Op::add) {
          return -1;
        }
        sum = value;
      }
    }
    return sum;
  }

  Term leaf_for(Value value) {
    origins_.push_back(value);
    return {&cut_, cut_.add({Op::input, 1})};
  }

  // Copies the program, with a leaf for each sum, and two for the value and the slope of each activation of the terms.
  void cut() {
    std::vector<bool> is_raw(forward_.size());  // no activation lies between it and a term
    std::vector<Value> sums;
    sums.reserve(summed_);
    for (int gate = 0; gate < summed_; ++gate) {
      sums.push_back(sum_of(gate));
    }
    for (Value value = 0; value < forward_.size(); ++value) {
      Instruction copy = forward_[value];
      is_raw[value] = value < kPreviousH;
      for (Value& operand : copy.operands) {
        is_raw[value] = is_raw[value] || is_raw[operand];
        operand = copies_[operand].value;
      }
      if (is_leaf(copy.op) || std::ranges::count(sums, value) > 0) {
        copies_[value] = leaf_for(value);
      } else if ((copy.op == Op::sigmoid || copy.op == Op::tanh) && is_raw[value]) {
        is_raw[value] = false;
        const Term result = leaf_for(value);
        const Term slope = leaf_for(value);
        const Term incoming = {&cut_, cut_.add({Op::incoming, 1})};
        copies_[value] = {
            &cut_,
            cut_.add({Op::custom, 1, {result.value, incoming.value, copy.operands[0], (incoming * slope).value}})};
      } else {
        copies_[value] = {&cut_, cut_.add(std::move(copy))};
      }
    }
    for (const Value output : forward_.outputs()) {
      cut_.add_output(copies_[output].value);
    }
  }

  std::string backward_text() {
    std::vector<bool> wanted;
    wanted.reserve(origins_.size());
    for (const Value origin : origins_) {
      wanted.push_back(origin < kPeepholes || forward_[origin].op == Op::add);
    }
    const auto [program, gradients] = derive(cut_, std::vector(states_, true), wanted);
    const std::vector<bool> live = program.live();
    const std::vector<Value> seeds(program.leaves().end() - states_, program.leaves().end());
    Names names;
    std::string restored;
    for (int state = 0; state < states_; ++state) {
      names[seeds[state]] = text("gradient[", state, "]");
    }
    for (const bool activations : {true, false}) {
      for (std::size_t leaf = 0; leaf < origins_.size(); ++leaf) {
        const Value origin = origins_[leaf];
        const Op op = forward_[origin].op;
        const Value value = program.leaves()[leaf];
        if (activations && (op == Op::sigmoid || op == Op::tanh)) {
          const std::string name = text("saved", saved_.size());
          restored += text("    const auto ", name,
                           op == Op::sigmoid ? " = Gate<V>::template unfold" : " = Squashed<V>::template restore",
                           "<Math>(kept[", saved_.size(), "]);\n");
          names[value] = name + ".value";
          names[program.leaves()[++leaf]] = name + (op == Op::sigmoid ? ".slope()" : ".slope");
          saved_.push_back(origin);
        } else if (!activations && live[value] && !names.contains(value)) {
          names[value] = plain_leaf(origin);
        }
      }
    }
    const auto gradient_of = [&, &program = program, &gradients = gradients](Value origin) {
      const auto found =
          std::ranges::find(gradients, std::ranges::find(origins_, origin) - origins_.begin(), &Gradient::leaf);
      return found == gradients.end() ? -1 : program.outputs()[found->result];
    };
    Lines lines(program, names, seeds);
    std::vector<std::string> results;
    for (const int first : {kInputTerms, kRecurrentTerms, kPreviousH}) {
      std::vector<Value> values(first == kPreviousH ? states_ : gates_);
      for (int i = 0; i < std::ssize(values); ++i) {
        values[i] = gradient_of(first != kPreviousH && i < summed_ ? sum_of(i) : first + i);
      }
      results.push_back(lines.braced(values));
    }
    return text("  template <class Math, class V>\n  [[gnu::always_inline]] static StepGradient<", name_,
                ", V> backward(\n      const Values<V, saved>& kept, [[maybe_unused]] V previous_h, const Values<V, "
                "states>& gradient,\n"
                "      [[maybe_unused]] const Parameters<V>& parameters) {\n",
                restored, lines.written(), "    return {", listed(results), "};\n  }\n");
  }

  std::string plain_leaf(Value origin) {
    reads_h_ = reads_h_ || origin == kPreviousH;
    if (origin == kPreviousH || origin == kBound) {
      return origin == kBound ? "parameters.clip" : "previous_h";
    }
    saved_.push_back(origin);
    return text("kept[", saved_.size() - 1, "]");
  }

  [[nodiscard]] std::string forward_text() const {
    Names names = {{kPreviousH, "previous[0]"}, {kPreviousC, "previous[1]"}, {kBound, "parameters.clip"}};
    for (int gate = 0; gate < gates_; ++gate) {
      names[kInputTerms + gate] = text("input[", gate, "]");
      names[kRecurrentTerms + gate] = text("recurrent[", gate, "]");
    }
    Lines lines(forward_, names);
    for (Value value = kUnitLeaves; value < forward_.size(); ++value) {
      lines(value);
    }
    const std::string states = lines.braced(forward_.outputs());
    std::string saved;
    for (const Value value : saved_) {
      const Instruction& made = forward_[value];
      saved += "\n             ";
      if (made.op == Op::tanh) {
        saved += text("Squashed<V>::template keep<Math>(", lines(made.operands[0]), ", ", lines(value), "),");
      } else {
        saved += made.op == Op::sigmoid ? text("Gate<V>::fold(", lines(value), "),") : lines(value) + ",";
      }
    }
    return text("  template <class Math, class V>\n  [[gnu::always_inline]] static Step<", name_,
                ", V> forward(\n      const Values<V, gates>& input, const Values<V, gates>& recurrent,\n"
                "      [[maybe_unused]] const Values<V, states>& previous, [[maybe_unused]] const Parameters<V>& "
                "parameters) {\n",
                lines.written(), "    return {", states, ", {", saved, "}};\n  }\n");
  }

  std::string name_;
  Program forward_, cut_;
  std::vector<bool> live_;
  int gates_ = 0, summed_ = 0, states_;
  bool reads_h_ = false;
  std::vector<Term> copies_;    // of forward's values, in the cut program
  std::vector<Value> origins_;  // of the cut program's leaves, in forward
  std::vector<Value> saved_;
};

// Forward alone. It asks `at` for each leaf by its number.
std::string served(const Program& program, const char* name) {
  Names names;
  for (const Value leaf : program.leaves()) {
    names[leaf] = text("at(", leaf, ")");
  }
  Lines lines(program, names);
  const std::string results = lines.braced(program.outputs());
  return text("struct ", name,
              " {\n  template <class Math, class V, class Leaves>\n  [[gnu::always_inline]] static Values<V, ",
              program.outputs().size(), "> run(const Leaves& at) {\n", lines.written(), "    return ", results,
              ";\n  }\n};\n\n");
}

}  // namespace

std::string emit_stock_cells() {
  std::string all =
      "// Emitted from src/cell/stock.cpp by `make cells`. Do not edit it. cells.hpp says what a cell is.\n"
      "// clang-format off\n#pragma once\n\n#include \"math/cells.hpp\"\n\nnamespace recurra::math {\n\n";
  all += Trainable(CellKind::lstm, "Lstm").emit();
  all += Trainable(CellKind::gru, "Gru").emit();
  all += Trainable(CellKind::tanh, "Tanh").emit();
  all += Trainable(CellKind::relu, "Relu").emit();
  const auto programs = [](CellKind kind, const CellOptions& options = {}) {
    return unit_programs(kind, options, 0, 1, Bounds::of_gates);
  };
  all += served(programs(CellKind::lstm, {.peepholes = true})[0], "OnnxLstm");
  all += served(programs(CellKind::gru)[0], "OnnxGru");
  all += served(programs(CellKind::gru, {.reset_before = true})[0], "OnnxGruReset");
  all += served(programs(CellKind::gru, {.reset_before = true})[1], "OnnxGruCandidate");
  all += served(programs(CellKind::tanh)[0], "OnnxTanh");
  all += served(programs(CellKind::relu)[0], "OnnxRelu");
  return all + "}  // namespace recurra::math\n";
}

}  // namespace recurra::cell
