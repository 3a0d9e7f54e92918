#pragma once

#include "cell/program.hpp"

namespace recurra::cell {

// A value of a program that is being written, so that formulas read as arithmetic.
struct Term {
  Program* program = nullptr;
  Value value = -1;

  [[nodiscard]] bool present() const { return program != nullptr; }
  [[nodiscard]] Index width() const { return (*program)[value].width; }
  // A constant as wide as this.
  [[nodiscard]] Term like(double number) const { return {program, program->add({Op::constant, width(), {}, number})}; }
  [[nodiscard]] Term like(Term other) const { return other; }  // NOLINT(*-to-static)

  // An operation on this and `others`, which are terms or numbers.
  template <class... Others>
  [[nodiscard]] Term operator()(Op op, Others... others) const {
    return {program, program->add({op, width(), {value, like(others).value...}})};
  }
};

inline Term operator+(Term a, auto b) { return a(Op::add, b); }
inline Term operator-(Term a, auto b) { return a(Op::subtract, b); }
inline Term operator*(Term a, auto b) { return a(Op::multiply, b); }
inline Term operator/(Term a, auto b) { return a(Op::divide, b); }
inline Term operator-(double a, Term b) { return b.like(a) - b; }
inline Term operator<(Term a, auto b) { return a(Op::less, b); }
inline Term operator<=(Term a, auto b) { return a(Op::less_equal, b); }
inline Term select(Term condition, auto chosen, auto otherwise) { return condition(Op::select, chosen, otherwise); }

}  // namespace recurra::cell
