// The cells, written once for CPU vectors and GPU threads. This file includes nothing.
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

struct Lstm {
  static constexpr int gates = 4;  // input, forget, candidate, output
  static constexpr int summed = 4;
  static constexpr int states = 2;
  static constexpr int saved = 5;
  static constexpr bool reads_h = false;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Lstm, V> forward(const Values<V, gates>& input, const Values<V, gates>& recurrent,
                                                      const Values<V, states>& previous,
                                                      const Parameters<V>& parameters) {
    const V i = Math::sigmoid(input[0] + recurrent[0]);
    const V f = Math::sigmoid(input[1] + recurrent[1]);
    const V candidate = input[2] + recurrent[2];
    const V g = Math::tanh(candidate);
    const V o = Math::sigmoid(input[3] + recurrent[3]);
    const V c = clamp(f * previous[1] + i * g, parameters.clip);
    return {{o * Math::tanh(c), c},
            {Gate<V>::fold(i), Gate<V>::fold(f), Squashed<V>::template keep<Math>(candidate, g), Gate<V>::fold(o),
             previous[1]}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Lstm, V> backward(const Values<V, saved>& kept, V /*previous_h*/,
                                                               const Values<V, states>& gradient,
                                                               const Parameters<V>& parameters) {
    const auto i = Gate<V>::template unfold<Math>(kept[0]);
    const auto f = Gate<V>::template unfold<Math>(kept[1]);
    const auto g = Squashed<V>::template restore<Math>(kept[2]);
    const auto o = Gate<V>::template unfold<Math>(kept[3]);
    const V unclipped = f.value * kept[4] + i.value * g.value;
    const V squashed = Math::tanh(clamp(unclipped, parameters.clip));
    const V through = gradient[1] + gradient[0] * (o.value * (1 - squashed * squashed));
    const V dc = unclipped > parameters.clip ? V{} : (unclipped < -parameters.clip ? V{} : through);
    const Values<V, gates> dz = {dc * (g.value * i.slope()), dc * (kept[4] * f.slope()), dc * (i.value * g.slope),
                                 gradient[0] * (squashed * o.slope())};
    return {dz, dz, {V{}, dc * f.value}};
  }

 private:
  // Comparisons, since min and max instructions lose NaN.
  template <class V>
  [[gnu::always_inline]] static V clamp(V value, V bound) {
    return value > bound ? bound : (value < -bound ? -bound : value);
  }
};

struct Gru {
  static constexpr int gates = 3;  // reset, update, candidate
  static constexpr int summed = 2;
  static constexpr int states = 1;
  static constexpr int saved = 4;
  static constexpr bool reads_h = true;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Gru, V> forward(const Values<V, gates>& input, const Values<V, gates>& recurrent,
                                                     const Values<V, states>& previous,
                                                     const Parameters<V>& /*parameters*/) {
    const V r = Math::sigmoid(input[0] + recurrent[0]);
    const V z = Math::sigmoid(input[1] + recurrent[1]);
    const V candidate = input[2] + r * recurrent[2];
    const V n = Math::tanh(candidate);
    return {{n + z * (previous[0] - n)},
            {Gate<V>::fold(r), Gate<V>::fold(z), Squashed<V>::template keep<Math>(candidate, n), recurrent[2]}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Gru, V> backward(const Values<V, saved>& kept, V previous_h,
                                                              const Values<V, states>& gradient,
                                                              const Parameters<V>& /*parameters*/) {
    const auto r = Gate<V>::template unfold<Math>(kept[0]);
    const auto z = Gate<V>::template unfold<Math>(kept[1]);
    const auto n = Squashed<V>::template restore<Math>(kept[2]);
    const V dn = gradient[0] * (z.complement * n.slope);
    const V dr = dn * (kept[3] * r.slope());
    const V dz = gradient[0] * ((previous_h - n.value) * z.slope());
    return {{dr, dz, dn}, {dr, dz, dn * r.value}, {gradient[0] * z.value}};
  }
};

// h = activation(input + recurrent).
template <class Activation>
struct Elman {
  static constexpr int gates = 1;
  static constexpr int summed = 1;
  static constexpr int states = 1;
  static constexpr int saved = 1;
  static constexpr bool reads_h = false;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Elman, V> forward(const Values<V, gates>& input, const Values<V, gates>& recurrent,
                                                       const Values<V, states>& /*previous*/,
                                                       const Parameters<V>& /*parameters*/) {
    const V z = input[0] + recurrent[0];
    const V h = Activation::template apply<Math>(z);
    return {{h}, {Activation::template keep<Math>(z, h)}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Elman, V> backward(const Values<V, saved>& kept, V /*previous_h*/,
                                                                const Values<V, states>& gradient,
                                                                const Parameters<V>& /*parameters*/) {
    const V dz = Activation::template pull_back<Math>(kept[0], gradient[0]);
    return {{dz}, {dz}, {V{}}};
  }
};

struct TanhActivation {
  template <class Math, class V>
  [[gnu::always_inline]] static V apply(V z) {
    return Math::tanh(z);
  }
  template <class Math, class V>
  [[gnu::always_inline]] static V keep(V z, V h) {
    return Squashed<V>::template keep<Math>(z, h);
  }
  template <class Math, class V>
  [[gnu::always_inline]] static V pull_back(V kept, V gradient) {
    return gradient * Squashed<V>::template restore<Math>(kept).slope;
  }
};

struct ReluActivation {
  template <class Math, class V>
  [[gnu::always_inline]] static V apply(V z) {
    return z < 0 ? V{} : z;  // keeps NaN
  }
  template <class Math, class V>
  [[gnu::always_inline]] static V keep(V /*z*/, V h) {
    return h;
  }
  template <class Math, class V>
  [[gnu::always_inline]] static V pull_back(V h, V gradient) {
    return h <= 0 ? V{} : gradient;
  }
};

using Tanh = Elman<TanhActivation>;
using Relu = Elman<ReluActivation>;

}  // namespace recurra::math
