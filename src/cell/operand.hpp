#pragma once

#include "core/sizes.hpp"

namespace recurra::cell {

// The tensor of a leaf. Null reads as zeros, except for a matrix. Strides count numbers, and a row's own are adjacent.
struct Operand {
  const void* data = nullptr;
  Index outer = 0;  // between an input's steps, or a matrix's rows
  Index inner = 0;  // between sequences, or a matrix's columns. One of a matrix's strides is 1.
};

}  // namespace recurra::cell
