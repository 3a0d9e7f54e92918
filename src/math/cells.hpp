// What the compiled cells of stock_cells.hpp are made of, for CPU vectors and GPU threads. This file includes nothing.
//
// V is a number, or a vector of numbers with the compiler's own operators. Math supplies sigmoid(V), tanh(V) and
// sign_bit(V), whose result can be the condition of `?:`.
//
// A kernel knows four counts of a cell:
//   gates   blocks of H rows in the weights, in PyTorch's order
//   summed  leading gates that use only the sum of their input and recurrent terms, so that the two may be added
//           early, and have one gradient
//   states  h first
//   saved   values that forward keeps for backward; never fewer than gates, so that they can replace the input terms
// and, from reads_h, whether its backward needs the h that entered the step.
#pragma once

namespace recurra::math {

template <class V, int N>
struct Values {
  V at[N];  // NOLINT(*-avoid-c-arrays): no library is included
  [[gnu::always_inline]] constexpr V& operator[](int i) { return at[i]; }
  [[gnu::always_inline]] constexpr const V& operator[](int i) const { return at[i]; }
};

template <class Cell, class V>
using Gates = Values<V, Cell::gates>;
template <class Cell, class V>
using State = Values<V, Cell::states>;
template <class Cell, class V>
using Saved = Values<V, Cell::saved>;

template <class V>
struct Parameters {
  V clip;  // the bound on an LSTM's cell state; infinity for none
};

template <class Cell, class V>
struct Step {
  State<Cell, V> state;
  Saved<Cell, V> saved;
};

template <class Cell, class V>
struct StepGradient {
  Gates<Cell, V> input;
  Gates<Cell, V> recurrent;
  State<Cell, V> previous;  // leaves out the path through the recurrent product
};

// A sigmoid's value is saved as its distance from the nearer of 0 and 1, negated for 1. In 16 bits a forget gate of
// 0.9999 would otherwise round to 1, and the gradient would never decay.
template <class V>
struct Gate {
  V value, complement;

  [[nodiscard, gnu::always_inline]] V slope() const { return value * complement; }

  [[gnu::always_inline]] static V fold(V value) { return value > 0.5F ? -(1 - value) : value; }

  template <class Math>
  [[gnu::always_inline]] static Gate unfold(V folded) {
    const auto near_one = Math::sign_bit(folded);
    return {near_one ? 1 + folded : folded, near_one ? -folded : 1 - folded};
  }
};

// A tanh that backward needs. Where it saturates, a rounded or approximate value says little of its slope. So a Math
// that has tanh_slope(V) saves the argument, and works both out again.
template <class V>
struct Squashed {
  V value, slope;

  template <class Math>
  [[gnu::always_inline]] static V keep(V argument, V value) {
    return requires { Math::tanh_slope(argument); }
    ? argument : value;
  }

  template <class Math>
  [[gnu::always_inline]] static Squashed restore(V kept) {
    if constexpr (requires { Math::tanh_slope(kept); }) {
      return {Math::tanh(kept), Math::tanh_slope(kept)};
    } else {
      return {kept, 1 - kept * kept};
    }
  }
};

}  // namespace recurra::math
