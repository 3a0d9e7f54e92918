#pragma once

#include <vector>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/range.hpp"

// A Model's matrices, from their coded form to the columns that a product reads.
namespace recurra::cpu {

// Up to `lanes` rows of a matrix of this depth become one column. The multiplier has its precision, or else float32.
void pack_column(const void* matrix, const Coding& coding, Range rows, Index depth, const Multiplier<float>& multiplier,
                 Index lanes, float* column);

}  // namespace recurra::cpu
