#include "cell/onnx.hpp"

#include <array>
#include <span>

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
  fail(ErrorKind::invalid_argument, "there is no cell ", static_cast<int>(kind));
}

}  // namespace

void check(const Problem& problem, const Variant& variant) {
  if (std::isnan(variant.gate_clip) || variant.gate_clip <= 0) {
    fail(ErrorKind::invalid_argument, "the gates' clip is ", variant.gate_clip, "; it must be above 0");
  }
  const auto require = [&](bool used, CellKind needed, const char* rule) {
    if (used && problem.cell != needed) {
      fail(ErrorKind::invalid_argument, rule, ", but the cell is ", name_of(problem.cell));
    }
  };
  require(variant.peepholes, CellKind::lstm, "peepholes need an LSTM");
  require(variant.coupled, CellKind::lstm, "coupled gates need an LSTM");
  require(variant.reset_before, CellKind::gru, "resetting first needs a GRU");
  if (!variant.plain() && std::isfinite(problem.cell_clip)) {
    fail(ErrorKind::unsupported,
         "cell_clip cannot be combined with peepholes, a clip on the gates or other of ONNX's options");
  }
  const std::size_t needed = usual_activations(problem.cell).size() * problem.directions();
  if (!variant.activations.empty() && variant.activations.size() != needed) {
    fail(ErrorKind::invalid_argument, "there are ", variant.activations.size(), " activations; this model needs ",
         needed);
  }
  for (const auto& [kind, alpha, beta] : variant.activations) {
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

// Each keeps NaN.
Term apply(const Activation& activation, Term x) {
  const auto [kind, alpha, beta] = activation;
  switch (kind) {
    case Kind::sigmoid:
      return x(Op::sigmoid);
    case Kind::tanh:
      return x(Op::tanh);
    case Kind::relu:
      return x(Op::maximum, 0.0);
    case Kind::affine:
      return x * alpha + beta;
    case Kind::leaky_relu:
      return select(x < 0.0, x * alpha, x);
    case Kind::thresholded_relu:
      return select(x <= alpha, 0.0, x);
    case Kind::scaled_tanh:
      return (x * beta)(Op::tanh)*alpha;
    case Kind::hard_sigmoid:
      return (x * alpha + beta)(Op::maximum, 0.0)(Op::minimum, 1.0);
    case Kind::elu:
      return select(x < 0.0, x(Op::expm1) * alpha, x);
    case Kind::softsign:
      return x / (magnitude(x) + 1.0);
    case Kind::softplus:
      return x(Op::maximum, 0.0) + (0.0 - magnitude(x))(Op::exp)(Op::log1p);
  }
  fail(ErrorKind::invalid_argument, "there is no activation ", static_cast<int>(kind));
}

class OnnxStep {
 public:
  OnnxStep(Program& program, const Variant& variant, std::span<const Activation> activations, Index width)
      : program_(program), variant_(variant), activations_(activations) {
    for (Term& leaf : leaves_) {
      leaf = {&program, program.add({Op::input, width})};
    }
  }

  void lstm() const {
    const auto gate = [&](int index, int peephole, Term c) {
      return activate(0, variant_.peepholes ? sum(index) + leaves_[kPeepholes + peephole] * c : sum(index));
    };
    const Term previous = leaves_[kPreviousC];
    const Term input = gate(0, 0, previous);
    const Term forget = variant_.coupled ? 1.0 - input : gate(1, 1, previous);
    const Term c = forget * previous + input * activate(1, sum(2));
    finish({gate(3, 2, c) * apply(activations_[2], c), c});
  }

  void gru() const { blend(activate(0, sum(0)) * leaves_[kRecurrentTerms + 2], activate(0, sum(1))); }
  void gru_reset() const { finish({activate(0, sum(0)) * leaves_[kPreviousH], activate(0, sum(1))}); }
  void gru_candidate() const { blend(leaves_[kRecurrentTerms], leaves_[kPreviousC]); }
  void elman() const { finish({activate(0, sum(0))}); }

 private:
  [[nodiscard]] Term sum(int gate) const { return leaves_[kInputTerms + gate] + leaves_[kRecurrentTerms + gate]; }

  [[nodiscard]] Term activate(int which, Term x) const {
    const double bound = variant_.gate_clip;
    return apply(activations_[which], std::isinf(bound) ? x : x(Op::maximum, -bound)(Op::minimum, bound));
  }

  void blend(Term recurrent, Term update) const {
    const Term candidate = activate(1, leaves_[kInputTerms + 2] + recurrent);
    finish({candidate + update * (leaves_[kPreviousH] - candidate)});
  }

  void finish(std::initializer_list<Term> outputs) const {
    for (const Term output : outputs) {
      program_.add_output(output.value);
    }
  }

  Program& program_;
  const Variant& variant_;
  std::span<const Activation> activations_;
  std::array<Term, kOnnxLeaves> leaves_;
};

}  // namespace

std::vector<Program> onnx_programs(CellKind kind, const Variant& variant, int direction, Index width) {
  const std::vector<Activation> usual = usual_activations(kind);
  const std::span<const Activation> activations =
      variant.activations.empty() ? usual : std::span(variant.activations).subspan(direction * usual.size());
  std::vector<Program> programs(variant.reset_before ? 2 : 1);
  const OnnxStep first(programs.front(), variant, activations, width);
  if (variant.reset_before) {
    first.gru_reset();
    OnnxStep(programs.back(), variant, activations, width).gru_candidate();
  } else if (kind == CellKind::lstm) {
    first.lstm();
  } else if (kind == CellKind::gru) {
    first.gru();
  } else {
    first.elman();
  }
  return programs;
}

}  // namespace cell
}  // namespace recurra
