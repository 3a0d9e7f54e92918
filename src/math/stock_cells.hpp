// Emitted from src/cell/stock.cpp by `make cells`. Do not edit it. cells.hpp says what a cell is.
// clang-format off
#pragma once

#include "math/cells.hpp"

namespace recurra::math {

struct Lstm {
  static constexpr int gates = 4;
  static constexpr int summed = 4;
  static constexpr int states = 2;
  static constexpr int saved = 5;
  static constexpr bool reads_h = false;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Lstm, V> forward(
      const Values<V, gates>& input, const Values<V, gates>& recurrent,
      [[maybe_unused]] const Values<V, states>& previous, [[maybe_unused]] const Parameters<V>& parameters) {
    const V v0 = input[0] + recurrent[0];
    const V v1 = Math::sigmoid(v0);
    const V v2 = input[1] + recurrent[1];
    const V v3 = Math::sigmoid(v2);
    const V v4 = v3 * previous[1];
    const V v5 = input[2] + recurrent[2];
    const V v6 = Math::tanh(v5);
    const V v7 = v1 * v6;
    const V v8 = v4 + v7;
    const V v9 = -parameters.clip;
    const V v10 = v8 < v9 ? v9 : v8;
    const V v11 = parameters.clip < v8 ? parameters.clip : v10;
    const V v12 = input[3] + recurrent[3];
    const V v13 = Math::sigmoid(v12);
    const V v14 = Math::tanh(v11);
    const V v15 = v13 * v14;
    return {{v15, v11}, {
             Gate<V>::fold(v1),
             Gate<V>::fold(v3),
             Squashed<V>::template keep<Math>(v5, v6),
             Gate<V>::fold(v13),
             previous[1],}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Lstm, V> backward(
      const Values<V, saved>& kept, [[maybe_unused]] V previous_h, const Values<V, states>& gradient,
      [[maybe_unused]] const Parameters<V>& parameters) {
    const auto saved0 = Gate<V>::template unfold<Math>(kept[0]);
    const auto saved1 = Gate<V>::template unfold<Math>(kept[1]);
    const auto saved2 = Squashed<V>::template restore<Math>(kept[2]);
    const auto saved3 = Gate<V>::template unfold<Math>(kept[3]);
    const V v0 = saved1.value * kept[4];
    const V v1 = saved0.value * saved2.value;
    const V v2 = v0 + v1;
    const V v3 = -parameters.clip;
    const V v4 = v2 < v3 ? v3 : v2;
    const V v5 = parameters.clip < v2 ? parameters.clip : v4;
    const V v6 = Math::tanh(v5);
    const V v7 = (V{} + 1) - v6;
    const V v8 = v6 + (V{} + 1);
    const V v9 = v7 * v8;
    const V v10 = gradient[0] * (saved3.value * v9);
    const V v11 = gradient[1] + v10;
    const V v12 = parameters.clip < v2 ? V{} : v11;
    const V v13 = v2 < v3 ? V{} : v12;
    const V v14 = v13 * (saved2.value * saved0.slope());
    const V v15 = v13 * (kept[4] * saved1.slope());
    const V v16 = v13 * (saved0.value * saved2.slope);
    const V v17 = gradient[0] * (v6 * saved3.slope());
    const V v18 = v13 * saved1.value;
    return {{v14, v15, v16, v17}, {v14, v15, v16, v17}, {V{}, v18}};
  }
};

struct Gru {
  static constexpr int gates = 3;
  static constexpr int summed = 2;
  static constexpr int states = 1;
  static constexpr int saved = 4;
  static constexpr bool reads_h = true;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Gru, V> forward(
      const Values<V, gates>& input, const Values<V, gates>& recurrent,
      [[maybe_unused]] const Values<V, states>& previous, [[maybe_unused]] const Parameters<V>& parameters) {
    const V v0 = input[0] + recurrent[0];
    const V v1 = Math::sigmoid(v0);
    const V v2 = input[1] + recurrent[1];
    const V v3 = Math::sigmoid(v2);
    const V v4 = v1 * recurrent[2];
    const V v5 = input[2] + v4;
    const V v6 = Math::tanh(v5);
    const V v7 = previous[0] - v6;
    const V v8 = v3 * v7;
    const V v9 = v6 + v8;
    return {{v9}, {
             Gate<V>::fold(v1),
             Gate<V>::fold(v3),
             Squashed<V>::template keep<Math>(v5, v6),
             recurrent[2],}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Gru, V> backward(
      const Values<V, saved>& kept, [[maybe_unused]] V previous_h, const Values<V, states>& gradient,
      [[maybe_unused]] const Parameters<V>& parameters) {
    const auto saved0 = Gate<V>::template unfold<Math>(kept[0]);
    const auto saved1 = Gate<V>::template unfold<Math>(kept[1]);
    const auto saved2 = Squashed<V>::template restore<Math>(kept[2]);
    const V v0 = gradient[0] * saved1.value;
    const V v1 = -v0;
    const V v2 = gradient[0] + v1;
    const V v3 = v2 * saved2.slope;
    const V v4 = v3 * (kept[3] * saved0.slope());
    const V v5 = previous_h - saved2.value;
    const V v6 = gradient[0] * (v5 * saved1.slope());
    const V v7 = v3 * saved0.value;
    return {{v4, v6, v3}, {v4, v6, v7}, {v0}};
  }
};

struct Tanh {
  static constexpr int gates = 1;
  static constexpr int summed = 1;
  static constexpr int states = 1;
  static constexpr int saved = 1;
  static constexpr bool reads_h = false;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Tanh, V> forward(
      const Values<V, gates>& input, const Values<V, gates>& recurrent,
      [[maybe_unused]] const Values<V, states>& previous, [[maybe_unused]] const Parameters<V>& parameters) {
    const V v0 = input[0] + recurrent[0];
    const V v1 = Math::tanh(v0);
    return {{v1}, {
             Squashed<V>::template keep<Math>(v0, v1),}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Tanh, V> backward(
      const Values<V, saved>& kept, [[maybe_unused]] V previous_h, const Values<V, states>& gradient,
      [[maybe_unused]] const Parameters<V>& parameters) {
    const auto saved0 = Squashed<V>::template restore<Math>(kept[0]);
    const V v0 = gradient[0] * saved0.slope;
    return {{v0}, {v0}, {V{}}};
  }
};

struct Relu {
  static constexpr int gates = 1;
  static constexpr int summed = 1;
  static constexpr int states = 1;
  static constexpr int saved = 1;
  static constexpr bool reads_h = false;

  template <class Math, class V>
  [[gnu::always_inline]] static Step<Relu, V> forward(
      const Values<V, gates>& input, const Values<V, gates>& recurrent,
      [[maybe_unused]] const Values<V, states>& previous, [[maybe_unused]] const Parameters<V>& parameters) {
    const V v0 = input[0] + recurrent[0];
    const V v1 = v0 <= V{} ? V{} : v0;
    return {{v1}, {
             v0,}};
  }

  template <class Math, class V>
  [[gnu::always_inline]] static StepGradient<Relu, V> backward(
      const Values<V, saved>& kept, [[maybe_unused]] V previous_h, const Values<V, states>& gradient,
      [[maybe_unused]] const Parameters<V>& parameters) {
    const V v0 = kept[0] <= V{} ? V{} : gradient[0];
    return {{v0}, {v0}, {V{}}};
  }
};

struct OnnxLstm {
  template <class Math, class V, class Leaves>
  [[gnu::always_inline]] static Values<V, 2> run(const Leaves& at) {
    const V v0 = at(3) + at(7);
    const V v1 = at(1) + at(5);
    const V v2 = at(11) * at(9);
    const V v3 = v1 + v2;
    const V v4 = -at(13);
    const V v5 = v3 < v4 ? v4 : v3;
    const V v6 = at(13) < v3 ? at(13) : v5;
    const V v7 = Math::sigmoid(v6);
    const V v8 = v7 * at(9);
    const V v9 = at(0) + at(4);
    const V v10 = at(10) * at(9);
    const V v11 = v9 + v10;
    const V v12 = v11 < v4 ? v4 : v11;
    const V v13 = at(13) < v11 ? at(13) : v12;
    const V v14 = Math::sigmoid(v13);
    const V v15 = at(2) + at(6);
    const V v16 = v15 < v4 ? v4 : v15;
    const V v17 = at(13) < v15 ? at(13) : v16;
    const V v18 = Math::tanh(v17);
    const V v19 = v14 * v18;
    const V v20 = v8 + v19;
    const V v21 = at(12) * v20;
    const V v22 = v0 + v21;
    const V v23 = v22 < v4 ? v4 : v22;
    const V v24 = at(13) < v22 ? at(13) : v23;
    const V v25 = Math::sigmoid(v24);
    const V v26 = Math::tanh(v20);
    const V v27 = v25 * v26;
    return {v27, v20};
  }
};

struct OnnxGru {
  template <class Math, class V, class Leaves>
  [[gnu::always_inline]] static Values<V, 1> run(const Leaves& at) {
    const V v0 = at(0) + at(4);
    const V v1 = -at(13);
    const V v2 = v0 < v1 ? v1 : v0;
    const V v3 = at(13) < v0 ? at(13) : v2;
    const V v4 = Math::sigmoid(v3);
    const V v5 = v4 * at(6);
    const V v6 = at(2) + v5;
    const V v7 = v6 < v1 ? v1 : v6;
    const V v8 = at(13) < v6 ? at(13) : v7;
    const V v9 = Math::tanh(v8);
    const V v10 = at(1) + at(5);
    const V v11 = v10 < v1 ? v1 : v10;
    const V v12 = at(13) < v10 ? at(13) : v11;
    const V v13 = Math::sigmoid(v12);
    const V v14 = at(8) - v9;
    const V v15 = v13 * v14;
    const V v16 = v9 + v15;
    return {v16};
  }
};

struct OnnxGruReset {
  template <class Math, class V, class Leaves>
  [[gnu::always_inline]] static Values<V, 2> run(const Leaves& at) {
    const V v0 = at(0) + at(4);
    const V v1 = -at(13);
    const V v2 = v0 < v1 ? v1 : v0;
    const V v3 = at(13) < v0 ? at(13) : v2;
    const V v4 = Math::sigmoid(v3);
    const V v5 = v4 * at(8);
    const V v6 = at(1) + at(5);
    const V v7 = v6 < v1 ? v1 : v6;
    const V v8 = at(13) < v6 ? at(13) : v7;
    const V v9 = Math::sigmoid(v8);
    return {v5, v9};
  }
};

struct OnnxGruCandidate {
  template <class Math, class V, class Leaves>
  [[gnu::always_inline]] static Values<V, 1> run(const Leaves& at) {
    const V v0 = at(2) + at(4);
    const V v1 = -at(13);
    const V v2 = v0 < v1 ? v1 : v0;
    const V v3 = at(13) < v0 ? at(13) : v2;
    const V v4 = Math::tanh(v3);
    const V v5 = at(8) - v4;
    const V v6 = at(9) * v5;
    const V v7 = v4 + v6;
    return {v7};
  }
};

struct OnnxTanh {
  template <class Math, class V, class Leaves>
  [[gnu::always_inline]] static Values<V, 1> run(const Leaves& at) {
    const V v0 = at(0) + at(4);
    const V v1 = -at(13);
    const V v2 = v0 < v1 ? v1 : v0;
    const V v3 = at(13) < v0 ? at(13) : v2;
    const V v4 = Math::tanh(v3);
    return {v4};
  }
};

struct OnnxRelu {
  template <class Math, class V, class Leaves>
  [[gnu::always_inline]] static Values<V, 1> run(const Leaves& at) {
    const V v0 = at(0) + at(4);
    const V v1 = -at(13);
    const V v2 = v0 < v1 ? v1 : v0;
    const V v3 = at(13) < v0 ? at(13) : v2;
    const V v4 = v3 <= V{} ? V{} : v3;
    return {v4};
  }
};

}  // namespace recurra::math
