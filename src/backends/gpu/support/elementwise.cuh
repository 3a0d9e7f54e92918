// The small kernels around a recurrence.
#pragma once

#include "backends/gpu/support/sequences.cuh"
#include "math/philox.hpp"

namespace recurra::gpu {

struct WriteTable {
  using Arguments = TableArguments;
  static constexpr int threads = kElementwiseThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    for_each_item(arguments.count, [&](long long i) {
      if (arguments.lengths == nullptr) {
        arguments.table[i] = arguments.values[i];
      } else {
        const long long length = arguments.lengths[i];
        arguments.table[i] = length < 0 ? 0 : (length > arguments.steps ? arguments.steps : static_cast<int>(length));
      }
    });
  }
};

template <class T>
struct Dropout {
  using Arguments = DropoutArguments;
  static constexpr int threads = kElementwiseThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const math::DropoutMask mask = {arguments.threshold, arguments.scale};
    const unsigned long long key = *arguments.key;
    const auto scale = static_cast<Wide<T>>(mask.scale);
    for_each_item((arguments.count + 3) / 4, [&](long long quad) {
      const T* in = static_cast<const T*>(arguments.in) + 4 * quad;
      T* out = static_cast<T*>(arguments.out) + 4 * quad;
      const long long left = arguments.count - 4 * quad;
      T values[4] = {};
      RECURRA_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (i < left) values[i] = in[i];
      }
      const math::PhiloxBlock words = math::DropoutMask::words(key, arguments.layer, quad);
      RECURRA_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (i < left) out[i] = rounded<T>(widen(values[i]) * (mask.keeps(words.word[i]) ? scale : 0));
      }
    });
  }
};

// Copies a padded matrix, with zeros for its padding.
template <class T>
struct ClearPadding {
  using Arguments = ClearPaddingArguments;
  static constexpr int threads = kElementwiseThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const Sequences& sequences = arguments.sequences;
    for_each_item(1LL * kRowThreads * sequences.steps * sequences.batch, [&](long long item) {
      const int row = static_cast<int>(item / kRowThreads);
      const bool live = row / sequences.batch < sequences.lengths[row % sequences.batch];
      for (int column = static_cast<int>(item % kRowThreads); column < arguments.width; column += kRowThreads) {
        T value = {};
        if (live) value = *element<T>(arguments.in, arguments.width, row, column);
        *element<T>(arguments.out, arguments.width, row, column) = value;
      }
    });
  }
};

template <class T>
struct CopyRows {
  using Arguments = CopyRowsArguments;
  static constexpr int threads = kElementwiseThreads;
  static constexpr int at_once = 8;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    for_each_item(kRowThreads * arguments.rows, [&](long long item) {
      const T* in = static_cast<const T*>(arguments.in) + item / kRowThreads * arguments.in_stride;
      T* out = static_cast<T*>(arguments.out) + item / kRowThreads * arguments.out_width;
      for (int first = thread_index() % kRowThreads; first < arguments.out_width; first += kRowThreads * at_once) {
        T values[at_once] = {};
        RECURRA_UNROLL
        for (int i = 0; i < at_once; ++i) {
          const int column = first + kRowThreads * i;
          if (column < arguments.width) values[i] = in[column];
          if (column < arguments.width && arguments.accumulate)
            values[i] = rounded<T>(widen(values[i]) + widen(out[column]));
        }
        RECURRA_UNROLL
        for (int i = 0; i < at_once; ++i) {
          if (first + kRowThreads * i < arguments.out_width) out[first + kRowThreads * i] = values[i];
        }
      }
    });
  }
};

// A block turns a square of kRowThreads in shared memory, so that it reads and writes along rows.
template <class T>
struct Transpose {
  using Arguments = TransposeArguments;
  static constexpr int threads = kElementwiseThreads;
  static constexpr int side = kRowThreads;
  static constexpr int at_once = threads / side;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const auto& [in, out, height, width, out_rows, out_stride] = arguments;
    const unsigned across = (out_rows + side - 1) / side;
    const int top = static_cast<int>(block_index() / across) * side;
    const int left = static_cast<int>(block_index() % across) * side;
    const int lane = thread_index() % side;
    T* square = reinterpret_cast<T*>(shared_memory());
    RECURRA_UNROLL
    for (int i = 0; i < side; i += at_once) {
      const int row = i + thread_index() / side;
      T value = {};
      if (top + row < height && left + lane < width)
        value = *element<T>(in[plane_index()], width, top + row, left + lane);
      square[row * (side + 1) + lane] = value;
    }
    sync_block();
    RECURRA_UNROLL
    for (int i = 0; i < side; i += at_once) {
      const int row = i + thread_index() / side;
      if (left + row < out_rows && top + lane < height)
        *element<T>(out, out_stride, left + row, plane_index() * height + top + lane) = square[lane * (side + 1) + row];
    }
  }
};

}  // namespace recurra::gpu
