#include "cell/stock.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numbers>

#include "cell/term.hpp"

namespace recurra {
namespace {

using Kind = Activation::Kind;

std::vector<Activation> usual_activations(CellKind kind) {
  switch (kind) {
    case CellKind::lstm:
      return {{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}};
    case CellKind::gru:
      return {{Kind::sigmoid}, {Kind::tanh}};
    case CellKind::tanh:
      return {{Kind::tanh}};
    case CellKind::relu:
      return {{Kind::relu}};
  }
  refuse(kind);
}

}  // namespace

void check(const Problem& problem, const CellOptions& options) {
  if (std::isnan(options.gate_clip) || options.gate_clip <= 0) {
    fail(ErrorKind::invalid_argument, "the gates' clip is ", options.gate_clip, "; it must be above 0");
  }
  const auto require = [&](bool used, CellKind needed, const char* rule) {
    if (used && problem.cell != needed) {
      fail(ErrorKind::invalid_argument, rule, ", but the cell is ", name_of(problem.cell));
    }
  };
  require(options.peepholes, CellKind::lstm, "peepholes need an LSTM");
  require(options.coupled, CellKind::lstm, "coupled gates need an LSTM");
  require(options.reset_before, CellKind::gru, "resetting first needs a GRU");
  if (!options.plain() && std::isfinite(problem.cell_clip)) {
    fail(ErrorKind::unsupported,
         "cell_clip cannot be combined with peepholes, a clip on the gates or other of ONNX's options");
  }
  const std::size_t needed = usual_activations(problem.cell).size() * problem.directions();
  if (!options.activations.empty() && options.activations.size() != needed) {
    fail(ErrorKind::invalid_argument, "there are ", options.activations.size(), " activations; this model needs ",
         needed);
  }
  for (const auto& [kind, alpha, beta] : options.activations) {
    if (kind < Kind::sigmoid || kind > Kind::softplus) {
      fail(ErrorKind::invalid_argument, "there is no activation ", static_cast<int>(kind));
    }
    if (!std::isfinite(alpha) || !std::isfinite(beta)) {
      fail(ErrorKind::invalid_argument, "an activation has alpha ", alpha, " and beta ", beta, "; both must be finite");
    }
  }
}

namespace cell {
namespace {

Term magnitude(Term x) { return x(Op::maximum, 0.0 - x); }
Term between(Term x, double low, double high) { return x(Op::maximum, low)(Op::minimum, high); }
Term softplus(Term x) { return x(Op::maximum, 0.0) + (0.0 - magnitude(x))(Op::exp)(Op::log1p); }
Term elu(Term x, double alpha) { return select(x <= 0.0, x(Op::minimum, 1.0)(Op::expm1) * alpha, x); }

// The gradient passes at the bound itself.
Term clamp(Term x, Term bound) {
  return bound.present() ? select(bound < x, bound, select(x < 0.0 - bound, 0.0 - bound, x)) : x;
}

// Each keeps NaN.
Term apply(const Activation& activation, Term x) {
  const auto [kind, alpha, beta] = activation;
  switch (kind) {
    case Kind::sigmoid:
      return x(Op::sigmoid);
    case Kind::tanh:
      return x(Op::tanh);
    case Kind::relu:
      return select(x <= 0.0, 0.0, x);
    case Kind::affine:
      return x * alpha + beta;
    case Kind::leaky_relu:
      return select(x < 0.0, x * alpha, x);
    case Kind::thresholded_relu:
      return select(x <= alpha, 0.0, x);
    case Kind::scaled_tanh:
      return (x * beta)(Op::tanh)*alpha;
    case Kind::hard_sigmoid:
      return between(x * alpha + beta, 0, 1);
    case Kind::elu:
      return elu(x, alpha);
    case Kind::softsign:
      return x / (magnitude(x) + 1.0);
    case Kind::softplus:
      return softplus(x);
    case Kind::selu:
      return elu(x, alpha) * beta;
    case Kind::silu:
      return x * x(Op::sigmoid);
    case Kind::hard_silu:
      return x * between(x / 6.0 + 0.5, 0, 1);
    case Kind::gelu:
      return x * 0.5 * ((x / std::numbers::sqrt2)(Op::erf) + 1.0);
    case Kind::mish:
      return x * softplus(x)(Op::tanh);
    case Kind::relu6:
      return select(x <= 0.0, 0.0, select(x.like(6.0) <= x, 6.0, x));
    case Kind::exponential:
      return x(Op::exp);
  }
  fail(ErrorKind::invalid_argument, "there is no activation ", static_cast<int>(kind));
}

// The one definition of the stock cells. Gates are numbered in PyTorch's order. A term that is absent is left out.
struct Step {
  std::vector<Activation> activations;
  bool coupled, reset_before;
  std::function<Term(int gate)> input = {};
  std::function<Term(int gate, Term h)> recurrent = {};  // the product of that h
  Term h = {}, c = {};
  std::array<Term, 3> peepholes = {};
  Term gate_bound = {}, cell_bound = {};

  Step(CellKind kind, const CellOptions& options, int direction)
      : activations(usual_activations(kind)), coupled(options.coupled), reset_before(options.reset_before) {
    for (std::size_t i = 0; i < activations.size() && !options.activations.empty(); ++i) {
      activations[i] = options.activations.at(direction * activations.size() + i);
    }
  }

  // The next h, and then any c.
  [[nodiscard]] std::vector<Term> next(CellKind kind) const {
    switch (kind) {
      case CellKind::lstm:
        return lstm();
      case CellKind::gru: {
        const Term reset = gate(0);
        const Term update = gate(1);
        return {blend(reset_before ? recurrent(2, reset * h) : reset * recurrent(2, h), update)};
      }
      case CellKind::tanh:
      case CellKind::relu:
        return {gate(0)};
    }
    refuse(kind);
  }

  [[nodiscard]] Term gate(int number, Term peephole = {}, Term seen = {}) const {
    return activate(0, peephole.present() ? sum(number) + peephole * seen : sum(number));
  }

  [[nodiscard]] Term blend(Term reset_product, Term update) const {
    const Term candidate = activate(1, input(2) + reset_product);
    return candidate + update * (h - candidate);
  }

 private:
  [[nodiscard]] Term sum(int number) const {
    const Term product = recurrent(number, h);
    return input(number) + product;
  }
  [[nodiscard]] Term activate(int which, Term x) const { return apply(activations[which], clamp(x, gate_bound)); }

  [[nodiscard]] std::vector<Term> lstm() const {
    const Term admitted = gate(0, peepholes[0], c);
    const Term kept = (coupled ? 1.0 - admitted : gate(1, peepholes[1], c)) * c;
    const Term next_c = clamp(kept + admitted * activate(1, sum(2)), cell_bound);
    const Term shown = gate(3, peepholes[2], next_c);
    return {shown * apply(activations[2], next_c), next_c};
  }
};

Program with_outputs(Program& program, const std::vector<Term>& outputs) {
  for (const Term output : outputs) {
    program.add_output(output.value);
  }
  return std::exchange(program, {});
}

}  // namespace

std::vector<Program> unit_programs(CellKind kind, const CellOptions& options, int direction, Index width,
                                   Bounds bounds) {
  Program program;
  std::array<Term, kUnitLeaves> leaves;
  Step step(kind, options, direction);
  step.input = [&](int gate) { return leaves.at(kInputTerms + gate); };
  step.recurrent = [&](int gate, Term /*h*/) { return leaves.at(kRecurrentTerms + gate); };
  const auto begin = [&] {
    for (Term& leaf : leaves) {
      leaf = {&program, program.add({Op::input, width})};
    }
    step.h = leaves[kPreviousH];
    step.c = leaves[kPreviousC];
    if (options.peepholes) {
      std::copy_n(&leaves[kPeepholes], 3, step.peepholes.begin());
    }
    if (bounds == Bounds::of_gates || std::isfinite(options.gate_clip)) {
      step.gate_bound = bounds == Bounds::of_gates ? leaves[kBound] : step.h.like(options.gate_clip);
    }
    step.cell_bound = bounds == Bounds::of_c ? leaves[kBound] : Term{};
  };
  begin();
  if (!options.reset_before) {
    return {with_outputs(program, step.next(kind))};
  }
  Program first = with_outputs(program, {step.gate(0) * step.h, step.gate(1)});
  begin();
  return {std::move(first), with_outputs(program, {step.blend(leaves[kRecurrentTerms], step.c)})};
}

Program layer_program(CellKind kind, const CellOptions& options, Index hidden, bool biased, bool masked) {
  Program program;
  const auto add = [&](Instruction instruction) { return Term{&program, program.add(std::move(instruction))}; };
  const CellCounts counts = counts_of(kind);
  const Term terms = add({Op::input, counts.gates * hidden});
  std::vector<Term> states;
  std::generate_n(std::back_inserter(states), counts.states, [&] { return add({Op::state, hidden}); });
  std::vector<Term> matrices;
  std::generate_n(std::back_inserter(matrices), counts.gates, [&] { return add({Op::matrix, hidden, {}, 0, hidden}); });
  const Term bias = biased ? add({Op::parameter, terms.width()}) : Term{};
  const Term masks = masked ? add({Op::context, terms.width()}) : Term{};
  const auto part = [&](Term all, int gate) { return add({Op::slice, hidden, {all.value}, 0, gate * hidden}); };

  Step step(kind, options, 0);
  step.h = states.front();
  step.c = states.back();
  step.input = [&](int gate) { return part(terms, gate); };
  step.recurrent = [&](int gate, Term h) {
    const Term product = add({Op::product, hidden, {(masked ? h * part(masks, gate) : h).value, matrices[gate].value}});
    return biased ? product + part(bias, gate) : product;
  };
  const std::vector<Term> next = step.next(kind);
  for (std::size_t i = 0; i < states.size(); ++i) {
    program.add_update(states[i].value, next[i].value);
  }
  return with_outputs(program, {next.front()});
}

}  // namespace cell
}  // namespace recurra
