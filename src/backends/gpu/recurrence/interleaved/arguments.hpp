// What the host passes to this family's kernels.
// NOLINTBEGIN(*-avoid-c-arrays)
#pragma once

#include "backends/gpu/support/arguments.hpp"

namespace recurra::gpu::interleaved {

struct SlabArguments {
  const void* input[kMostPlanes];
  const void* recurrent[kMostPlanes];
  void* packed[kMostPlanes];
  unsigned* counts;
  int count_words;
};

struct RunArguments {
  ForwardRecurrence recurrence;
  const void* packed[kMostPlanes];
  unsigned* counts;
};

}  // namespace recurra::gpu::interleaved
// NOLINTEND(*-avoid-c-arrays)
