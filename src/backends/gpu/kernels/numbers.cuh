// Storage types, the arithmetic done on them, and access to tensors.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"
#include "device.cuh"
#include "math/cells.hpp"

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

// What the tensor cores are fed. float16 has TF32's ten mantissa bits, and scales give it float32's range.
template <class T>
struct Operand {
  using Type = T;
  static constexpr bool scaled = false;
};
template <>
struct Operand<float> {
  using Type = Half;
  static constexpr bool scaled = true;
};

// The powers of two for a set of values that share a scale.
class Scale {
 public:
  // Ordered as the magnitudes are, with NaN above infinity.
  RECURRA_INLINE static unsigned magnitude(float value) { return bits_of(value) & 0x7fffffffU; }

  // Below the smallest exponent the factors would be denormal; there, float16's own range still reaches 2^-126.
  RECURRA_INLINE explicit Scale(unsigned largest)
      : exponent_(largest < 29U << 23 ? 29U << 23 : largest & 0x7f800000U) {}

  // Brings the largest value into [2^14, 2^15).
  [[nodiscard]] RECURRA_INLINE float up() const { return float_of((268U << 23) - exponent_); }
  // The product of these two undoes both sides' up(), and neither step leaves float32's range before the result does.
  [[nodiscard]] RECURRA_INLINE float down_for_inputs() const { return float_of(exponent_ - (28U << 23)); }
  [[nodiscard]] RECURRA_INLINE float down_for_weights() const { return float_of(exponent_); }

 private:
  unsigned exponent_;
};

RECURRA_INLINE unsigned larger(unsigned a, unsigned b) { return a < b ? b : a; }

struct ExactMath {
  template <class V>
  RECURRA_INLINE static V sigmoid(V x) {
    return 1 / (1 + exact_exp(-x));
  }
  template <class V>
  RECURRA_INLINE static V tanh(V x) {
    return exact_tanh(x);
  }
  template <class V>
  RECURRA_INLINE static bool sign_bit(V x) {
    return gpu::sign_bit(x);
  }
};

// For ten mantissa bits or fewer. A sigmoid made from the hardware's tanh would be cheaper, but has no relative
// accuracy in the tails, where a long memory lives.
struct FastMath {
  RECURRA_INLINE static float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-1.44269504F * x)); }
  RECURRA_INLINE static float tanh(float x) { return fast_tanh(x); }
  RECURRA_INLINE static bool sign_bit(float x) { return gpu::sign_bit(x); }
};

// An element of this plane's matrix.
template <class T>
RECURRA_INLINE T* element(const Rows& rows, int row, int column) {
  return reinterpret_cast<T*>(static_cast<char*>(rows.data[plane_index()]) + wide_product(row, rows.pitch)) + column;
}

// An element of a contiguous matrix.
template <class T>
RECURRA_INLINE T* element(const void* matrix, int width, int row, int column) {
  return static_cast<T*>(const_cast<void*>(matrix)) + static_cast<long long>(row) * width + column;
}

RECURRA_INLINE int lane_index() { return thread_index() % 32; }
// Passing through a shuffle tells the compiler that all lanes agree, so branches on it cost no divergence.
RECURRA_INLINE int warp_index() { return static_cast<int>(shuffle(thread_index() / 32, 0)); }

template <int kBytes>
struct PieceOf {
  using Type = Words4;
};
template <>
struct PieceOf<4> {
  using Type = unsigned;
};
template <>
struct PieceOf<2> {
  using Type = unsigned short;
};

// Calls `function` for each of `count` items, over all threads of a plane.
template <class Function>
RECURRA_INLINE void for_each_item(long long count, Function function) {
  const long long stride = static_cast<long long>(block_count()) * kPlainThreads;
  for (long long item = static_cast<long long>(block_index()) * kPlainThreads + thread_index(); item < count;
       item += stride) {
    function(item);
  }
}

}  // namespace recurra::gpu
