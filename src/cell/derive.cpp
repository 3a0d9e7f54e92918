#include "cell/derive.hpp"

#include <algorithm>
#include <map>
#include <numbers>
#include <set>

#include "cell/term.hpp"

namespace recurra::cell {
namespace {

// The operands that an instruction's gradient goes on to, by their places in it.
std::vector<std::size_t> differentiable_operands(const Instruction& instruction) {
  const Op op = instruction.op;
  if (op == Op::less || op == Op::less_equal || op == Op::equal || op == Op::round || op == Op::detach ||
      op == Op::largest) {
    return {};
  }
  std::vector<std::size_t> places;
  const std::size_t first = op == Op::custom ? 2 : (op == Op::select ? 1 : 0);
  for (std::size_t place = first; place < instruction.operands.size(); place += op == Op::custom ? 2 : 1) {
    places.push_back(place);
  }
  return places;
}

// The values that lie between a wanted leaf and a seeded result, over any number of steps. No other gets a gradient,
// not even of zero, which an infinite slope would turn into NaN.
std::vector<bool> active_values(const Program& forward, const std::vector<bool>& seeded,
                                const std::vector<bool>& wanted) {
  std::vector<std::pair<Value, Value>> edges;
  for (Value value = 0; value < forward.size(); ++value) {
    for (const std::size_t place : differentiable_operands(forward[value])) {
      edges.emplace_back(forward[value].operands[place], value);
    }
  }
  std::vector<Value> results = forward.outputs();
  for (const auto [state, next] : forward.updates()) {
    edges.emplace_back(next, state);
    results.push_back(next);
  }
  const auto spread = [&](const std::vector<Value>& starts, const std::vector<bool>& chosen) {
    std::vector<bool> reached(forward.size());
    for (std::size_t i = 0; i < starts.size(); ++i) {
      reached[starts[i]] = reached[starts[i]] || chosen[i];
    }
    for (bool grew = true; std::exchange(grew, false);) {
      for (const auto& [from, to] : edges) {
        if (reached[from] && !reached[to]) {
          reached[to] = grew = true;
        }
      }
    }
    return reached;
  };
  std::vector<bool> active = spread(forward.leaves(), wanted);
  std::ranges::reverse(edges);
  for (auto& [from, to] : edges) {
    std::swap(from, to);
  }
  const std::vector<bool> felt = spread(results, seeded);
  for (Value value = 0; value < forward.size(); ++value) {
    active[value] = active[value] && felt[value];
  }
  return active;
}

// The gradient of operand `place`, given that of the result y. The rules are PyTorch's, at ties too.
Term elementwise_rule(Op op, std::size_t place, const std::vector<Term>& x, Term y, Term dy) {
  const bool first = place == 0;
  switch (op) {
    case Op::add:
    case Op::copy:
      return dy;
    case Op::subtract:
      return first ? dy : 0.0 - dy;
    case Op::multiply:
      return dy * x[1 - place];
    case Op::divide:
      return first ? dy / x[1] : 0.0 - dy * (y / x[1]);
    case Op::power:
      return first ? select(x[1], dy * (x[1] * x[0](Op::power, x[1] - 1.0)), 0.0)
                   : dy * select(x[0](Op::equal, 0.0) * (y.like(0.0) <= x[1]), 0.0, y * x[0](Op::log));
    case Op::maximum:
    case Op::minimum:
      return select(first == (op == Op::maximum) ? x[0] < x[1] : x[1] < x[0], 0.0,
                    select(x[0](Op::equal, x[1]), dy * 0.5, dy));
    case Op::select:
      return place == 1 ? select(x[0], dy, 0.0) : select(x[0], 0.0, dy);
    case Op::sigmoid:
      return dy * (1.0 - y) * y;
    case Op::tanh:
      return dy * ((1.0 - y) * (y + 1.0));
    case Op::exp:
      return dy * y;
    case Op::expm1:
      return dy * (y + 1.0);
    case Op::log:
      return dy / x[0];
    case Op::log1p:
      return dy / (x[0] + 1.0);
    case Op::sqrt:
      return dy / (y + y);
    case Op::erf:
      return dy * (0.0 - x[0] * x[0])(Op::exp) * (2 * std::numbers::inv_sqrtpi);
    case Op::sin:
      return dy * x[0](Op::cos);
    case Op::cos:
      return 0.0 - dy * x[0](Op::sin);
    case Op::atan:
      return dy / (x[0] * x[0] + 1.0);
    default:
      fail(ErrorKind::unsupported, "operation ", static_cast<int>(op), " of a cell has no derivative");
  }
}

class Deriver {
 public:
  Deriver(const Program& forward, std::vector<bool> active)
      : forward_(forward), active_(std::move(active)), again_(forward.size()), parts_(forward.size()) {}

  Derivative run(const std::vector<bool>& seeded, const std::vector<bool>& wanted) && {
    repeat_forward();
    const std::vector<Term> carried = seed(seeded);
    const std::vector<bool> seeded_states(seeded.begin() + std::ssize(forward_.outputs()), seeded.end());
    std::vector<Term> gradients(forward_.size());
    for (Value value = forward_.size() - 1; value >= 0; --value) {
      if (!parts_[value].empty()) {
        gradients[value] = total(value);
        pass_on(value, gradients[value]);
      }
    }
    collect(gradients, carried, seeded_states, wanted);
    return {std::move(program_), std::move(results_)};
  }

 private:
  struct Part {
    Index first;  // column
    Term term;
  };
  struct Factors {
    Value matrix;
    Term left, right;
  };

  Term add(Instruction instruction) { return {&program_, program_.add(std::move(instruction))}; }

  Term copy_of(Value value, const std::vector<Term>& known) {
    Instruction copy = forward_[value];
    for (Value& operand : copy.operands) {
      operand = known[operand].value;
    }
    return add(std::move(copy));
  }

  void repeat_forward() {
    for (const Value leaf : forward_.leaves()) {
      again_[leaf] = forward_[leaf].op == Op::state ? add({Op::context, forward_[leaf].width}) : add(forward_[leaf]);
    }
    for (const Value value : saved_values(forward_)) {
      again_[value] = add({Op::input, forward_[value].width});
    }
    for (Value value = 0; value < forward_.size(); ++value) {
      if (!again_[value].present()) {
        again_[value] = copy_of(value, again_);
      }
    }
  }

  // Returns the states that carry the gradients of forward's states.
  std::vector<Term> seed(const std::vector<bool>& seeded) {
    for (std::size_t i = 0; i < forward_.outputs().size(); ++i) {
      const Value output = forward_.outputs()[i];
      const Term gradient = add({Op::input, forward_[output].width});
      if (seeded[i]) {
        give(output, gradient);
      }
    }
    std::vector<Term> carried;
    for (const auto [state, next] : forward_.updates()) {
      carried.push_back(add({Op::state, forward_[state].width}));
      if (active_[state] || seeded[forward_.outputs().size() + carried.size() - 1]) {
        give(next, carried.back());
      }
    }
    return carried;
  }

  void give(Value value, Term gradient, Index first = 0) {
    if (active_[value]) {
      parts_[value].push_back({first, gradient});
    }
  }

  Term slice(Term whole, Index first, Index width) {
    return width == whole.width() ? whole : add({Op::slice, width, {whole.value}, 0, first});
  }

  // Slices give gradients to some columns alone. They are added run by run, and the runs are joined.
  Term total(Value value) {
    std::vector<Index> cuts = {0, forward_[value].width};
    for (const auto& [first, term] : parts_[value]) {
      cuts.insert(cuts.end(), {first, first + term.width()});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    std::vector<Value> runs;
    for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
      const Index width = cuts[i + 1] - cuts[i];
      Term sum;
      for (const auto& [first, term] : parts_[value]) {
        if (first <= cuts[i] && cuts[i] < first + term.width()) {
          const Term piece = slice(term, cuts[i] - first, width);
          sum = sum.present() ? sum + piece : piece;
        }
      }
      runs.push_back(sum.present() ? sum.value : add({Op::constant, width}).value);
    }
    return runs.size() == 1 ? Term{&program_, runs[0]} : add({Op::concat, forward_[value].width, runs});
  }

  // Forward's values as they are once the gradient of `custom` is known.
  std::vector<Term> with_incoming(Value custom, Term gradient) {
    const Value incoming = forward_[custom].operands[1];
    std::vector<Term> known = again_;
    known[incoming] = gradient;
    for (Value value = incoming + 1; value < custom; ++value) {
      if (std::ranges::any_of(forward_[value].operands,
                              [&](Value operand) { return known[operand].value != again_[operand].value; })) {
        known[value] = copy_of(value, known);
      }
    }
    return known;
  }

  void pass_on(Value value, Term dy) {
    const Instruction& made = forward_[value];
    const Op op = made.op;
    const std::vector<Term> rules = op == Op::custom ? with_incoming(value, dy) : std::vector<Term>{};
    std::vector<Term> x;
    x.reserve(made.operands.size());
    for (const Value operand : made.operands) {
      x.push_back(again_[operand]);
    }
    Index column = 0;
    for (const std::size_t place : differentiable_operands(made)) {
      const Value operand = made.operands[place];
      const Index width = forward_[operand].width;
      const Index first = std::exchange(column, column + width);
      if (!active_[operand]) {
        continue;
      }
      if (op == Op::custom) {
        give(operand, rules[made.operands[place + 1]]);
      } else if (op == Op::slice) {
        give(operand, dy, made.extent);
      } else if (op == Op::concat) {
        give(operand, slice(dy, first, width));
      } else if (op == Op::broadcast || op == Op::sum) {
        give(operand, add({op == Op::sum ? Op::broadcast : Op::sum, width, {dy.value}}));
      } else if (op == Op::gather || op == Op::scatter) {
        give(operand, add({op == Op::gather ? Op::scatter : Op::gather, width, {dy.value}, 0, 0, made.columns}));
      } else if (is_product(op) && place == 0) {
        give(operand, add({op == Op::product ? Op::product_transposed : Op::product, width, {dy.value, x[1].value}}));
      } else if (is_product(op)) {
        factors_.push_back(op == Op::product ? Factors{operand, x[0], dy} : Factors{operand, dy, x[0]});
      } else {
        give(operand, elementwise_rule(op, place, x, again_[value], dy));
      }
    }
  }

  Index output(Term term) {
    const auto [found, is_new] = outputs_.emplace(term.value, std::ssize(program_.outputs()));
    if (is_new) {
      program_.add_output(term.value);
    }
    return found->second;
  }

  Index update(Term state, Term next) {
    program_.add_update(state.value, next.value);
    return std::ssize(program_.outputs()) + std::ssize(program_.updates()) - 1;
  }

  // Outputs come first, since the numbers of the other results follow theirs.
  void collect(const std::vector<Term>& gradients, const std::vector<Term>& carried,
               const std::vector<bool>& seeded_states, const std::vector<bool>& wanted) {
    const std::vector<Value>& leaves = forward_.leaves();
    const auto leaf_of = [&](Value value) -> Index { return std::ranges::find(leaves, value) - leaves.begin(); };
    for (const auto& [matrix, left, right] : factors_) {
      results_.push_back({leaf_of(matrix), output(right), output(left)});
    }
    for (const Value leaf : leaves) {
      if (forward_[leaf].op == Op::input && gradients[leaf].present()) {
        results_.push_back({leaf_of(leaf), output(gradients[leaf])});
      }
    }
    for (std::size_t i = 0; i < carried.size(); ++i) {
      const Value state = forward_.updates()[i].state;
      const Index result = update(carried[i], gradients[state].present() ? gradients[state] : carried[i].like(0.0));
      if (wanted[leaf_of(state)] && (active_[state] || seeded_states[i])) {
        results_.push_back({leaf_of(state), result});
      }
    }
    for (const Value leaf : leaves) {
      const Op op = forward_[leaf].op;
      if ((op == Op::parameter || op == Op::context) && gradients[leaf].present()) {
        const Term sum = add({Op::state, forward_[leaf].width});
        results_.push_back({leaf_of(leaf), update(sum, sum + gradients[leaf])});
      }
    }
  }

  const Program& forward_;
  std::vector<bool> active_;
  Program program_;
  std::vector<Term> again_;               // forward's values, in this program
  std::vector<std::vector<Part>> parts_;  // of their gradients
  std::vector<Factors> factors_;
  std::map<Value, Index> outputs_;
  std::vector<Gradient> results_;
};

}  // namespace

std::vector<Value> saved_values(const Program& forward) {
  std::vector<std::vector<Value>> readers(forward.size());
  for (Value value = 0; value < forward.size(); ++value) {
    for (const Value operand : forward[value].operands) {
      readers[operand].push_back(value);
    }
  }
  const std::vector<bool> live = forward.live();
  // Whether a value holds products, and can be saved in their place at no more cost.
  std::vector<bool> stands_in(forward.size());
  const auto is_passed_on = [&](Value value) { return stands_in[value] && readers[value].size() == 1; };
  for (Value value = 0; value < forward.size(); ++value) {
    const auto& [op, width, operands, number, extent, columns] = forward[value];
    const bool moves = op == Op::concat || (op == Op::gather && width == forward[operands[0]].width &&
                                            std::set(columns.begin(), columns.end()).size() == columns.size());
    stands_in[value] =
        live[value] && (is_product(op) || (op == Op::add && std::ranges::any_of(operands, is_passed_on)) ||
                        (moves && std::ranges::all_of(operands, is_passed_on)));
  }
  std::vector<Value> saved;
  for (Value value = 0; value < forward.size(); ++value) {
    const bool is_last = stands_in[value] && !(is_passed_on(value) && stands_in[readers[value][0]]);
    if (is_last || forward[value].op == Op::state) {
      saved.push_back(value);
    }
  }
  return saved;
}

Derivative derive(const Program& forward, const std::vector<bool>& seeded, const std::vector<bool>& wanted) {
  const std::size_t results = forward.outputs().size() + forward.updates().size();
  if (seeded.size() != results || wanted.size() != forward.leaves().size()) {
    fail(ErrorKind::invalid_argument, "got flags for ", seeded.size(), " results and ", wanted.size(),
         " leaves; this cell has ", results, " and ", forward.leaves().size());
  }
  return Deriver(forward, active_values(forward, seeded, wanted)).run(seeded, wanted);
}

}  // namespace recurra::cell
