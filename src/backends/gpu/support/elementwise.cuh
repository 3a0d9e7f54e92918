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

template <class T>
struct AddParts {
  using Arguments = AddPartsArguments;
  static constexpr int threads = kElementwiseThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    for_each_item(arguments.elements, [&](long long i) {
      const long long stride = arguments.part_bytes / sizeof(Wide<T>);
      const Wide<T>* first =
          static_cast<const Wide<T>*>(arguments.parts) +
          (arguments.stride == arguments.width ? i : i / arguments.width * arguments.stride + i % arguments.width);
      Wide<T> sum = 0;
      // Eight loads are in flight at once.
      for (int part = 0; part < arguments.count; part += 8) {
        Wide<T> eight = 0;
        RECURRA_UNROLL
        for (int k = part; k < part + 8; ++k) eight += k < arguments.count ? first[k * stride] : 0;
        sum += eight;
      }
      static_cast<T*>(arguments.sum)[i] = rounded<T>(sum);
    });
  }
};

// Adds up the partial sums of the biases' gradients, in a fixed order. A block takes kRowThreads columns.
template <class T>
struct SumBias {
  using Arguments = BiasArguments;
  static constexpr int threads = kBiasThreads;
  static constexpr int runs = threads / kRowThreads;
  static constexpr int in_flight = 16;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const auto& [parts, hidden, gates, summed, sides] = arguments;
    const auto& side = sides[plane_index()];
    const int columns = (2 * gates - summed) * hidden;
    const int column = static_cast<int>(block_index()) * kRowThreads + thread_index() % kRowThreads;

    double sum = 0;
    for (long long first = thread_index() / kRowThreads; first < parts && column < columns; first += in_flight * runs) {
      Values<double, in_flight> read;
      RECURRA_UNROLL
      for (int i = 0; i < in_flight; ++i)
        read[i] = first + i * runs < parts ? side.partial_sums[(first + i * runs) * columns + column] : 0;
      RECURRA_UNROLL
      for (int i = 0; i < in_flight; ++i) sum += read[i];
    }
    auto* of_threads = reinterpret_cast<double*>(shared_memory());
    of_threads[thread_index()] = sum;
    sync_block();
    if (thread_index() >= kRowThreads || column >= columns) return;
    for (int i = 1; i < runs; ++i) sum += of_threads[i * kRowThreads + thread_index() % kRowThreads];

    const auto write = [&](void* bias, int index) {
      if (bias != nullptr) static_cast<T*>(bias)[index] = rounded<T>(static_cast<Wide<T>>(sum));
    };
    if (column < gates * hidden) write(side.input_bias, column);
    if (column < summed * hidden) write(side.recurrent_bias, column);
    if (column >= gates * hidden) write(side.recurrent_bias, column - (gates - summed) * hidden);
  }
};

}  // namespace recurra::gpu
