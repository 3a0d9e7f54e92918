// Cuts the recurrent weights into the chunks that blocks load: [block][chunk][column].
#pragma once

#include "backends/gpu/recurrence/wide/bundle.cuh"
#include "backends/gpu/recurrence/wide/tiling.hpp"

namespace recurra::gpu::wide {

// The tensor cores would cut float32's last bits off.
template <class T>
RECURRA_INLINE float as_operand(float value) {
  return sizeof(T) == 4 ? round_to_tf32(value) : value;
}

// A thread makes 16 bytes. Neighbouring threads read neighbouring weights.
template <class T, Tiling S>
struct Pack {
  using Arguments = PackArguments;
  static constexpr int threads = kElementwiseThreads;
  static constexpr int kCount = 16 / sizeof(T);
  static constexpr int kPieces = kChunkBytes / 16;
  static constexpr int kColumns = S.columns();

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const T* weights = static_cast<const T*>(arguments.weights[plane_index()]);
    auto* packed = static_cast<unsigned char*>(arguments.packed[plane_index()].tiles);
    for_each_item(1LL * S.blocks() * S.chunks() * kColumns * kPieces, [&](long long any) {
      const auto item = static_cast<int>(any);
      const int piece = (S.forward ? item : item / kColumns) % kPieces;
      const int column = (S.forward ? item / kPieces : item) % kColumns;
      const int tile = item / (kColumns * kPieces);
      const int block = tile / S.chunks();
      const int depth = ((block % S.splits * S.chunks() + tile % S.chunks()) * kPieces + piece) * kCount;

      const int band = column / S.units;
      const int output =
          (S.forward ? block : block / S.splits * S.splits + band) * S.units + S.unit_in_column(column % S.units);
      const int input = depth / (S.input_bands() * S.units) * S.units + depth % S.units;
      const int gate = S.forward ? band : depth / S.units % S.gates;
      Bundle<T, kCount>::of([&](int i) {
        if (output >= S.hidden || input + i >= S.hidden) return 0.0F;
        const int row = gate * S.hidden + (S.forward ? output : input + i);
        return as_operand<T>(widen(*element<const T>(weights, S.hidden, row, S.forward ? input + i : output)));
      }).put(reinterpret_cast<T*>(packed + wide_product(tile, S.weight_bytes()) + (piece * kColumns + column) * 16));
    });
  }
};

}  // namespace recurra::gpu::wide
