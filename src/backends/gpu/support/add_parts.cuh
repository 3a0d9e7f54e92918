// Adds up the partial sums of a layer's gradients, in a fixed order.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

template <class T>
struct AddParts {
  using Arguments = AddPartsArguments;
  static constexpr int threads = kSumThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const unsigned block = block_index();
    if (block < arguments.first_blocks[0]) return add_biases(arguments.biases, static_cast<int>(block));
    int index = 0;
    while (block >= arguments.first_blocks[index + 1]) ++index;
    const MatrixSum& matrix = arguments.matrices[index];
    const long long item = static_cast<long long>(block - arguments.first_blocks[index]) * threads + thread_index();
    if (wide_product(matrix.height, matrix.width) < kLargeSum) return add_matrix<1>(matrix, item);
    add_matrix<kLargeSumRows>(matrix, item);
  }

  // Adds `count` terms to each sum, with several loads in flight. next(terms) reads one for each.
  template <class V, int kSums, class Next>
  RECURRA_INLINE static void add_terms(Values<V, kSums>& sums, int count, Next next) {
    constexpr int in_flight = kSums == 1 ? 8 : 4;
    RECURRA_NO_UNROLL
    for (; count > 0; count -= in_flight) {
      Values<V, kSums> terms[in_flight] = {};
      RECURRA_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (i < count) next(terms[i]);
      }
      RECURRA_UNROLL
      for (int k = 0; k < kSums; ++k) {
        V some = 0;
        RECURRA_UNROLL
        for (int i = 0; i < in_flight; ++i) some += terms[i][k];
        sums[k] += some;
      }
    }
  }

  // A thread takes one column of kRows rows.
  template <int kRows>
  RECURRA_INLINE static void add_matrix(const MatrixSum& matrix, long long item) {
    const int first_row = static_cast<int>(item / matrix.width) * kRows;
    const int column = static_cast<int>(item % matrix.width);
    if (first_row >= matrix.height) return;
    // Past the last row it reads that row again.
    const int last = matrix.height - 1 - first_row;
    const auto row = [&](int k) { return k < last ? k : last; };
    using Column = Values<Wide<T>, kRows>;

    Column sums = {};
    const auto* part = element<const Wide<T>>(matrix.parts, matrix.part_stride, first_row, column);
    add_terms(sums, matrix.count, [&](Column& terms) {
      RECURRA_UNROLL
      for (int k = 0; k < kRows; ++k) terms[k] = part[wide_product(row(k), matrix.part_stride)];
      part += matrix.part_bytes / sizeof(Wide<T>);
    });
    RECURRA_NO_UNROLL
    for (const SmallProduct& product : matrix.products) {
      const T* left = element<const T>(product.left, product.left_row_step, first_row, 0);
      const T* right = static_cast<const T*>(product.right) + column;
      add_terms(sums, product.depth, [&](Column& terms) {
        RECURRA_UNROLL
        for (int k = 0; k < kRows; ++k)
          terms[k] = widen(left[wide_product(row(k), product.left_row_step)]) * widen(*right);
        left += product.left_depth_step;
        right += product.right_depth_step;
      });
    }
    RECURRA_UNROLL
    for (int k = 0; k < kRows; ++k) {
      if (k <= last) *element<T>(matrix.result, matrix.width, first_row + k, column) = rounded<T>(sums[k]);
    }
  }

  // A block takes kRowThreads columns of one plane, and deals their parts to its threads.
  RECURRA_INLINE static void add_biases(const BiasArguments& biases, int block) {
    constexpr int runs = threads / kRowThreads;
    const auto& [parts, hidden, gates, summed, sides] = biases;
    const int columns = (2 * gates - summed) * hidden;
    const int blocks = (columns + kRowThreads - 1) / kRowThreads;
    const auto& side = sides[block / blocks];
    const int column = block % blocks * kRowThreads + thread_index() % kRowThreads;
    const int run = thread_index() / kRowThreads;

    Values<double, 1> of_run = {};
    const double* part = element<const double>(side.partial_sums, columns, run, column);
    add_terms(of_run, column < columns ? (parts - run + runs - 1) / runs : 0, [&](Values<double, 1>& term) {
      term[0] = *part;
      part += wide_product(runs, columns);
    });
    double sum = of_run[0];
    auto* of_threads = reinterpret_cast<double*>(shared_memory());
    of_threads[thread_index()] = sum;
    sync_block();
    if (run > 0 || column >= columns) return;
    for (int i = 1; i < runs; ++i) sum += of_threads[i * kRowThreads + thread_index()];

    const auto write = [&](void* bias, int index) {
      if (bias != nullptr) static_cast<T*>(bias)[index] = rounded<T>(static_cast<Wide<T>>(sum));
    };
    if (column < gates * hidden) write(side.input_bias, column);
    if (column < summed * hidden) write(side.recurrent_bias, column);
    if (column >= gates * hidden) write(side.recurrent_bias, column - (gates - summed) * hidden);
  }
};

}  // namespace recurra::gpu
