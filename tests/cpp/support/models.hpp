// Models of a test's operands.
#pragma once

#include "stack/model.hpp"
#include "support/operands.hpp"

namespace recurra::test {

using Floats = std::vector<float>;

inline Floats floats(const Values& values) { return {values.begin(), values.end()}; }
inline Values doubles(const Floats& values) { return {values.begin(), values.end()}; }

// The weights that it is made from are gone by the time it runs.
inline Model model_of(const Problem& problem, const Operands& operands, const CellOptions& variant = {},
                      const Values& peepholes = {}, Precision precision = Precision::float32) {
  std::vector<WeightsOf<Floats>> held(operands.weights.size());
  std::vector<Weights> weights(held.size());
  for (std::size_t i = 0; i < held.size(); ++i) {
    const auto hold = [](const char* /*name*/, const Values& given, Floats& copy, const void*& pointer) {
      copy = floats(given);
      pointer = copy.data();
    };
    for_each_weight(hold, operands.weights[i], held[i], weights[i]);
  }
  const Floats held_peepholes = floats(peepholes);
  const std::vector<const void*> pointers(variant.peepholes ? 1 : 0, held_peepholes.data());
  const ModelWeights given = {weights, {}, variant, pointers};
  return precision == Precision::float32 ? Model(problem, given) : Model::quantized(problem, given, precision);
}

inline Results run(const Model& model, const Batch& batch, const Operands& operands, int threads = 1) {
  const ResultsOf<Index> sizes = result_sizes(with_batch(model.problem(), batch));
  const Floats x = floats(operands.x), h0 = floats(operands.h0), c0 = floats(operands.c0);
  Floats y(sizes.y), hn(sizes.hn), cn(sizes.cn);
  model.run({.batch = &batch, .weights = {}, .x = x.data(), .h0 = h0.data(), .c0 = c0.data()},
            {.y = y.data(), .hn = hn.data(), .cn = cn.data()}, threads);
  Results results;
  results.y = doubles(y);
  results.hn = doubles(hn);
  results.cn = doubles(cn);
  return results;
}

}  // namespace recurra::test
