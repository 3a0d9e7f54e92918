#pragma once

#include "backends/cpu/simd/vector.hpp"

namespace recurra::cpu::simd {

template <class S>
double multiply_adds(Index rounds) {
  // Volatile, so that the compiler can neither work the chains out nor merge them.
  volatile typename S::Real unknown = 0.5;
  const typename S::Vector half = S::splat(unknown);
  Values<typename S::Vector, S::accumulators> chains;
#pragma GCC unroll 32
  for (int i = 0; i < S::accumulators; ++i) {
    chains[i] = S::splat(unknown);
  }
  for (Index round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (int i = 0; i < S::accumulators; ++i) {
      chains[i] = chains[i] * half + half;
    }
  }
#pragma GCC unroll 32
  for (int i = 1; i < S::accumulators; ++i) {
    chains[0] += chains[i];
  }
  for (int lane = 0; lane < S::lanes; ++lane) {
    unknown = chains[0][lane];
  }
  return 2.0 * S::lanes * S::accumulators * static_cast<double>(rounds);
}

template <class S>
float read(const float* from, Index count) {
  constexpr int streams = 8;
  const Index each = count / (streams * S::lanes) * S::lanes;
  Values<typename S::Vector, streams> sums{};
  for (Index i = 0; i < each; i += S::lanes) {
#pragma GCC unroll 8
    for (int stream = 0; stream < streams; ++stream) {
      sums[stream] += S::load(from + stream * each + i);
    }
  }
  for (Index i = streams * each; i < count; i += S::lanes) {
    sums[0] += S::load(from + i, count - i);
  }
#pragma GCC unroll 8
  for (int stream = 1; stream < streams; ++stream) {
    sums[0] += sums[stream];
  }
  float total = 0;
  for (int lane = 0; lane < S::lanes; ++lane) {
    total += sums[0][lane];
  }
  return total;
}

}  // namespace recurra::cpu::simd
