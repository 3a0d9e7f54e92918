#pragma once

#include <string_view>

#include "core/sizes.hpp"

namespace recurra {

// Steps, sequences and rows each fit a signed 32-bit integer. Counts of elements and bytes need not.
constexpr Index kMaxRows = (Index{1} << 31) - 1;
constexpr Index kMaxWidth = Index{1} << 20;
constexpr Index kMaxLayers = Index{1} << 12;
constexpr Index kMaxThreads = Index{1} << 12;
// Bounds layers x directions x rows x width, so that sizes in bytes stay far from overflow however they are padded.
constexpr Index kMaxElements = Index{1} << 48;

inline void check_range(std::string_view what, Index value, Index least, Index limit) {
  if (value < least) {
    fail(ErrorKind::invalid_argument, what, " is ", value, "; it must be at least ", least);
  }
  if (value > limit) {
    fail(ErrorKind::unsupported, what, " is ", value, "; the limit is ", limit);
  }
}

inline void check_extent(Index steps, Index batch) {
  check_range("the sequence length", steps, 1, kMaxRows);
  check_range("the batch size", batch, 0, kMaxRows);
}

// The rows of a batch that is not packed.
inline Index checked_rows(Index steps, Index batch) {
  check_extent(steps, batch);
  check_range("the sequence length times the batch size", steps * batch, 0, kMaxRows);
  return steps * batch;
}

}  // namespace recurra
