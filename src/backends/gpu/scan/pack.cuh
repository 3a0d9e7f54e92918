// Copies a cell's matrices, however they lie, to where its kernels read them. A block does a record.
#pragma once

#include "backends/gpu/scan/formats.cuh"
#include "backends/gpu/scan/seat.cuh"

namespace recurra::gpu::scan {

template <class V>
RECURRA_INLINE V number_at(const void* data, Stored stored, long long index) {
  if (stored == Stored::float16) return widen(static_cast<const Half*>(data)[index]);
  if (stored == Stored::bfloat16) return widen(static_cast<const BFloat16*>(data)[index]);
  if (stored == Stored::float64) return static_cast<V>(static_cast<const double*>(data)[index]);
  if (stored == Stored::truth) return widen(static_cast<const Truth*>(data)[index]);
  return static_cast<const float*>(data)[index];
}

// Reads this block's record into shared memory, with zeros past the matrix, and calls write(matrix, tile, row, depth).
template <class V, class Write>
RECURRA_INLINE void with_record(const PackArguments& arguments, Write write) {
  const PackArguments::Matrix& matrix = arguments.matrices[plane_index()];
  const int chunks = ceil_div(matrix.depth, matrix.chunk);
  if (block_index() / chunks >= ceil_div(matrix.rows, kJobRows)) return;
  const int first_row = static_cast<int>(block_index() / chunks) * kJobRows;
  const int first_depth = static_cast<int>(block_index() % chunks) * matrix.chunk;
  unsigned* largest = &place_as<unsigned>(shared_memory());
  V* numbers = &place_as<V>(largest + kPackThreads);
  const int pitch = matrix.chunk + 1;
  // The chunk is a multiple of 32.
  for (int first = 0; first < matrix.chunk; first += 32) {
    V values[4];
    int places[4];
    RECURRA_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int along = thread_index() % 32;
      const int across = thread_index() / 32 + i * (kPackThreads / 32);
      const int row = matrix.depth_stride == 1 ? across : along;
      const int depth = first + (matrix.depth_stride == 1 ? along : across);
      const long long index = (first_row + row) * matrix.row_stride + (first_depth + depth) * matrix.depth_stride;
      const bool exists = first_row + row < matrix.rows && first_depth + depth < matrix.depth;
      values[i] = exists ? number_at<V>(matrix.data, matrix.stored, index) : 0;
      places[i] = row * pitch + depth;
    }
    RECURRA_UNROLL
    for (int i = 0; i < 4; ++i) numbers[places[i]] = values[i];
  }
  sync_block();
  write(matrix, Tile<V>{numbers, largest, pitch}, first_row, first_depth);
}

// For a resident kernel.
template <Format kFormat>
struct Pack {
  using Arguments = PackArguments;
  using V = typename Jobs<kFormat>::V;
  static constexpr int threads = kPackThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    with_record<V>(arguments, [](const PackArguments::Matrix& matrix, const Tile<V>& tile, int, int) {
      if constexpr (is_scaled(kFormat)) find_largest(tile, matrix.chunk);
      const int packets = fragments_of(kFormat, matrix.chunk) * 32;
      Words4* record = static_cast<Words4*>(matrix.packed) + static_cast<long long>(block_index()) * packets;
      for (int i = thread_index(); i < packets; i += threads)
        record[i] = Jobs<kFormat>::fragment(tile, matrix.chunk, i / 32, i % 32);
    });
  }

  RECURRA_INLINE static void find_largest(const Tile<V>& tile, int chunk) {
    unsigned* largest = const_cast<unsigned*>(tile.largest);
    unsigned own = 0;
    for (int depth = thread_index() / 32; depth < chunk; depth += threads / 32)
      own = larger(own, Scale::magnitude(tile(thread_index() % 32, depth)));
    largest[thread_index()] = own;
    sync_block();
    for (int other = 32; thread_index() < 32 && other < threads; other += 32)
      largest[thread_index()] = larger(largest[thread_index()], largest[other + thread_index()]);
    sync_block();
  }
};

// For a GEMM: row after row, each rounded up to a multiple of 8 numbers.
template <class T>
struct PackRows {
  using Arguments = PackArguments;
  static constexpr int threads = kPackThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    with_record<Wide<T>>(arguments, [](const auto& matrix, const auto& tile, int first_row, int first_depth) {
      const int pitch = ceil_div(matrix.depth, 8) * 8;
      for (int i = thread_index(); i < kJobRows * matrix.chunk; i += threads) {
        const int row = i / matrix.chunk;
        const int depth = i % matrix.chunk;
        if (first_row + row < matrix.rows && first_depth + depth < pitch)
          *element<T>(matrix.packed, pitch, first_row + row, first_depth + depth) = rounded<T>(tile(row, depth));
      }
    });
  }
};

}  // namespace recurra::gpu::scan
