// What ONNX's cells have beyond those of cells.hpp, forward only. Math and V are as there, and so is the gates' order.
// `bound` limits what enters the activation of each gate; it is infinity for no limit.
#pragma once

namespace recurra::math::onnx {

// Comparisons, since min and max instructions lose NaN.
template <class V>
[[gnu::always_inline]] inline V clamp(V value, V bound) {
  return value > bound ? bound : (value < -bound ? -bound : value);
}

// `sums` are of the input and recurrent terms. Peepholes are for the input, forget and output gates. Returns h.
template <class Math, class V, class Sums, class Peepholes>
[[gnu::always_inline]] inline V lstm(const Sums& sums, const Peepholes& peepholes, V bound, V& c) {
  const V i = Math::sigmoid(clamp(sums[0] + peepholes[0] * c, bound));
  const V f = Math::sigmoid(clamp(sums[1] + peepholes[1] * c, bound));
  c = f * c + i * Math::tanh(clamp(sums[2], bound));
  return Math::sigmoid(clamp(sums[3] + peepholes[2] * c, bound)) * Math::tanh(c);
}

// A GRU comes in two halves, since resetting before the product puts that product between them.
template <class Math, class V>
[[gnu::always_inline]] inline V gru_gate(V sum, V bound) {
  return Math::sigmoid(clamp(sum, bound));
}

template <class Math, class V>
[[gnu::always_inline]] inline V gru_blend(V candidate_sum, V update, V previous_h, V bound) {
  const V n = Math::tanh(clamp(candidate_sum, bound));
  return n + update * (previous_h - n);
}

}  // namespace recurra::math::onnx
