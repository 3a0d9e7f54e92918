#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "cell/stock.hpp"
#include "core/precision.hpp"

namespace recurra::cpu {

std::unique_ptr<Backend> make_backend(const Problem& problem);

// A matrix in fewer bits, row by row.
struct QuantizedMatrix {
  Precision precision;
  std::vector<std::byte> elements;
  std::vector<float> scales;  // of an int8 matrix, as are the next
  std::vector<std::int8_t> zero_points;

  [[nodiscard]] Coding coding() const { return {precision, scales.data(), zero_points.data()}; }
};

QuantizedMatrix quantize(const float* matrix, Index rows, Index depth, Precision precision);

// For the first layer's input weights in a model that is otherwise `wanted`. Raw features often differ in scale by
// orders of magnitude, which int8 cannot serve; where they are few, float16 costs little.
Precision first_input_precision(Precision wanted, Index input, Index hidden);

// All that a Model is made of.
struct ModelWeights {
  std::span<const Weights> weights;
  std::span<const WeightsOf<Coding>> codings = {};  // none for float32; precisions are alike in both directions
  CellOptions variant = {};
  std::span<const void* const> peepholes = {};  // [3, H] for each of `weights`, if the variant has them
};

// A stack's weights, copied once into the form that the products read.
class PackedWeights {
 public:
  virtual ~PackedWeights() = default;

  // For inference with the same layers, on any batch. Its stages ignore a call's weights, and need these to live.
  [[nodiscard]] virtual std::unique_ptr<Backend> backend(const Problem& problem) const = 0;
};

std::unique_ptr<PackedWeights> pack_weights(const Problem& problem, const ModelWeights& given);

// The instruction sets that this processor runs, best first.
std::vector<std::string> instruction_sets();
// What it adds to one of them, by the names that may follow a colon in that of a back end.
std::vector<std::string> extensions(const std::string& instruction_set);

// The processor's limits, measured for the benchmark: float32 multiply-adds that wait for nothing, and one read of
// memory that is as well cached as its size allows.
double peak_flops(int threads);
double read_seconds(Index bytes, int threads);

}  // namespace recurra::cpu
