// What the host passes to the kernels of cell programs. Compiled for host and device.
#pragma once

namespace recurra::gpu {

// How a tensor's numbers lie in memory. A truth is a byte.
enum class Stored { float32, float16, bfloat16, float64, truth };

namespace scan {

// Strides count bytes. A null one reads as zeros, and is not written.
struct Tensor {
  void* data;
  int outer, inner;  // between steps, and between sequences
};

// A kernel takes only as many tensors as its cell has: the leaves, and then the results.
template <int kTensors>
struct Arguments {
  const long long* lengths;
  void* kept;     // for a cell that keeps its values in memory
  void* weights;  // resident: as packed
  void* ring;     // resident: of a grid
  void* board;    // stepwise: a row for each sequence, as are the next two
  void* operands;
  void* results;
  int steps, batch, reverse;
  int step, segment;  // stepwise
  Tensor tensors[kTensors];
};

constexpr int kJobRows = 32;
constexpr int kPackThreads = 256;

// A matrix goes to the workspace in records of kJobRows rows, each `chunk` deep.
struct PackArguments {
  struct Matrix {
    const void* data;
    long long row_stride, depth_stride;
    void* packed;
    Stored stored;
    int rows, depth, chunk;
  };
  static constexpr int kMost = 32;
  Matrix matrices[kMost];  // by plane
};

}  // namespace scan
}  // namespace recurra::gpu
