#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "core/variant.hpp"

namespace recurra::cpu {

std::unique_ptr<Backend> make_backend(const Problem& problem);

// A stack's float32 weights, copied once into the form that the products read.
class PackedWeights {
 public:
  virtual ~PackedWeights() = default;

  // For inference with the same layers, on any batch. Its stages ignore a call's weights, and need these to live.
  [[nodiscard]] virtual std::unique_ptr<Backend> backend(const Problem& problem) const = 0;
};

// Peepholes are [3, H] for each of `weights`, if the variant has them.
std::unique_ptr<PackedWeights> pack_weights(const Problem& problem, std::span<const Weights> weights,
                                            const Variant& variant, std::span<const void* const> peepholes);

// The instruction sets that this processor runs, best first.
std::vector<std::string> instruction_sets();

// The processor's limits, measured for the benchmark: float32 multiply-adds that wait for nothing, and one read of
// memory that is as well cached as its size allows.
double peak_flops(int threads);
double read_seconds(Index bytes, int threads);

}  // namespace recurra::cpu
