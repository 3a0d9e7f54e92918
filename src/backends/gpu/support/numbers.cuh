// Storage types, the arithmetic done on them, and access to tensors.
#pragma once

#include "backends/gpu/support/activations.cuh"
#include "backends/gpu/support/arguments.hpp"
#include "device.cuh"
#include "math/stock_cells.hpp"

namespace recurra::gpu {

using math::Values;

RECURRA_INLINE float widen(float value) { return value; }
RECURRA_INLINE double widen(double value) { return value; }
RECURRA_INLINE void round_into(float& out, float value) { out = value; }
RECURRA_INLINE void round_into(double& out, double value) { out = value; }

// The type in which values stored as T are computed.
template <class T>
using Wide = decltype(widen(T{}));

template <class T>
RECURRA_INLINE T rounded(Wide<T> value) {
  T result;
  round_into(result, value);
  return result;
}

// std::conditional_t, which device code cannot include.
template <bool kFirst, class First, class Second>
struct Choosing {
  using Type = First;
};
template <class First, class Second>
struct Choosing<false, First, Second> {
  using Type = Second;
};
template <bool kFirst, class First, class Second>
using Either = typename Choosing<kFirst, First, Second>::Type;

template <class To, class From>
RECURRA_INLINE To& place_as(From* place) {
  return *reinterpret_cast<To*>(place);
}

// An element of a plane's matrix.
template <class T>
RECURRA_INLINE T* element(const Rows& rows, int plane, int row, int column) {
  return reinterpret_cast<T*>(static_cast<char*>(rows.data[plane]) + wide_product(row, rows.pitch)) + column;
}

// An element of a contiguous matrix.
template <class T>
RECURRA_INLINE T* element(const void* matrix, int width, int row, int column) {
  return static_cast<T*>(const_cast<void*>(matrix)) + static_cast<long long>(row) * width + column;
}

// Calls `function` for each of `count` items, over all threads of a plane.
template <class Function>
RECURRA_INLINE void for_each_item(long long count, Function function) {
  const long long stride = static_cast<long long>(block_count()) * kElementwiseThreads;
  for (long long item = static_cast<long long>(block_index()) * kElementwiseThreads + thread_index(); item < count;
       item += stride) {
    function(item);
  }
}

}  // namespace recurra::gpu
