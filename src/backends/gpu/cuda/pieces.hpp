// Cuts a product that is too large for one call of the BLAS.
#pragma once

#include <functional>
#include <memory>

#include "backends/gpu/runtime.hpp"

namespace recurra::gpu::cuda {

// cuBLASLt takes 64-bit sizes, but offers algorithms that fail on a matrix that spans 2^31 elements, and some that
// put m or n along a grid's second dimension, which ends at 65,535 tiles.
struct PieceLimits {
  Index span = (Index{1} << 31) - 1;  // rows x stride, of each matrix as it lies
  Index side = Index{1} << 20;        // m and n
};

using PlanProduct = std::function<std::shared_ptr<const Product>(const ProductShape&)>;

// Returns plan(shape) if that is within the limits, and otherwise a product that runs such pieces in turn. Pieces of
// k are added in the result's type.
std::shared_ptr<const Product> plan_in_pieces(const ProductShape& shape, const PlanProduct& plan,
                                              const PieceLimits& limits = {});

}  // namespace recurra::gpu::cuda
