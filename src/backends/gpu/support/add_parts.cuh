// Adds up the partial sums of a layer's gradients, in a fixed order.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu {

template <class T>
struct AddParts {
  using Arguments = AddPartsArguments;
  static constexpr int threads = kSumThreads;
  static constexpr int in_flight = 8;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const unsigned block = block_index();
    if (block < arguments.first_blocks[0]) return add_biases(arguments.biases, static_cast<int>(block));
    int index = 0;
    while (block >= arguments.first_blocks[index + 1]) ++index;
    add_matrix(arguments.matrices[index], block - arguments.first_blocks[index]);
  }

  // The sum of term(0) to term(count - 1), with several loads in flight.
  template <class Term>
  RECURRA_INLINE static auto sum_of(int count, Term term) {
    decltype(term(0)) sum = 0;
    for (int first = 0; first < count; first += in_flight) {
      decltype(sum) some = 0;
      RECURRA_UNROLL
      for (int i = 0; i < in_flight; ++i) some += first + i < count ? term(first + i) : 0;
      sum += some;
    }
    return sum;
  }

  // A thread takes one element.
  RECURRA_INLINE static void add_matrix(const MatrixSum& matrix, unsigned block) {
    const long long index = static_cast<long long>(block) * threads + thread_index();
    if (index >= wide_product(matrix.height, matrix.width)) return;
    const int row = static_cast<int>(index / matrix.width);
    const int column = static_cast<int>(index - wide_product(row, matrix.width));

    const auto* parts = element<const Wide<T>>(matrix.parts, matrix.part_stride, row, column);
    const long long step = matrix.part_bytes / sizeof(Wide<T>);
    Wide<T> sum = sum_of(matrix.count, [&](int part) { return parts[part * step]; });
    for (const SmallProduct& product : matrix.products) {
      const T* left = element<const T>(product.left, product.left_row_step, row, 0);
      const T* right = static_cast<const T*>(product.right) + column;
      sum += sum_of(product.depth, [&](int k) {
        return widen(left[wide_product(k, product.left_depth_step)]) *
               widen(right[wide_product(k, product.right_depth_step)]);
      });
    }
    static_cast<T*>(matrix.result)[index] = rounded<T>(sum);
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

    const double* first = element<const double>(side.partial_sums, columns, run, column);
    double sum = sum_of(column < columns ? (parts - run + runs - 1) / runs : 0,
                        [&](int i) { return first[wide_product(i * runs, columns)]; });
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
