// What the host passes to each kernel. Compiled for both sides, so it includes nothing.
// NOLINTBEGIN(*-avoid-c-arrays)
#pragma once

namespace recurra::gpu {

// The planes of a launch are the directions of a layer, or one-way layers that run at once.
constexpr int kMostPlanes = 4;

// A row-major matrix for each plane. Rows are counted in 32 bits and their bytes in 64.
struct Rows {
  void* data[kMostPlanes];
  int pitch;  // in bytes
};

// Sequence b at step t is row offset(t) + b.
struct Sequences {
  const int* offsets;           // null unless packed
  const int* lengths;           // null when dense; within 0..steps
  const unsigned char* resets;  // one a row, or null
  int steps;
  int batch;
  int rows;
};

// The recurrence of one plane, over steps first_step to end_step - 1.
struct StepRange {
  int first_step;
  int end_step;
  bool reversed;  // the direction runs backward in time; its backward pass therefore runs forward

  // States, or their gradients: h is [batch, width] and c is [batch, hidden]. Each of the first two pairs may be null.
  const void* initial[2];
  void* final[2];
  void* carried[2];  // in the accumulators' type, between the launches of one pass
};

struct Recurrence {
  Sequences sequences;
  int hidden;
  int width;  // of h
  double cell_clip;
  float narrow_cell_clip;
  bool aligned;    // every tensor starts on 16 bytes
  bool resumes;    // starts from the carried state, not the initial one
  bool concludes;  // leaves the final state, not the carried one
  int first_tile;  // of the batch, if a grid takes several launches to cover it
  StepRange ranges[kMostPlanes];
};

struct ForwardRecurrence : Recurrence {
  const void* x;  // for a kernel that multiplies it by the input weights itself
  int input_width;
  const void* input_bias[kMostPlanes];
  const void* recurrent_bias[kMostPlanes];
  // In blocks of `hidden`: the input terms, but for a plane whose kernel makes them itself. When training, the cell's
  // saved values, followed by its output if that is projected; they replace any terms.
  Rows terms;
  Rows saved;
  Rows y;            // optional for all but the highest layer
  Rows cell_states;  // optional
};

struct BackwardRecurrence : Recurrence {
  Rows h0;  // optional; a row a sequence
  Rows saved;
  Rows y;
  Rows dy;            // optional
  Rows dcell_states;  // optional

  // The operands of the weights' gradients. In blocks of `hidden`: each gate's input gradient, then the recurrent
  // gradients that differ from them. In blocks of `width`: dh if it is projected, then the h that entered the step if
  // `keeps_previous_h`.
  Rows gradients;
  bool keeps_previous_h;
  double* dbias[kMostPlanes];  // [parts, the gates' blocks above]: partial sums over rows
};

// A matrix as Pack leaves it. For a direct or a portable product, `tiles` is the matrix itself.
struct PackedMatrix {
  void* tiles;
  float* scales;
  void* ring;  // for a grid's product with it
};

template <class PassRecurrence>
struct ResidentArguments {
  PassRecurrence recurrence;
  PackedMatrix recurrent[kMostPlanes];
  PackedMatrix projection[kMostPlanes];
};

struct PackArguments {
  // One side of a matrix: `gates` blocks of `units` rows or columns.
  struct Axis {
    int units;
    int gates;
    int stride;  // in elements, between units
  };
  Axis outputs;
  Axis inputs;
  const void* weights[kMostPlanes];
  PackedMatrix packed[kMostPlanes];
};

enum class StepPhase { begin, cell, projection, end };

constexpr int kMostParts = 8;

// A GEMM's result, in the accumulators' type. After a split-K, each row holds several parts to add.
struct PartialSums {
  Rows rows;
  int parts;
  int part_bytes;
};

// The kernel writes each product's operand, and reads its sums. A plane writes the feed of the next layer in the pass.
template <class PassRecurrence>
struct StepwiseArguments {
  PassRecurrence recurrence;
  StepPhase phase;
  bool has_product;        // backward: the recurrent sums exist, as they do not before the first step
  int steps[kMostPlanes];  // -1 for a plane that has none to take
  Rows recurrent_operand;
  PartialSums recurrent_sums;
  Rows feed_operand;
  PartialSums feed_sums;
  Rows projection_operand;
  PartialSums projection_sums;
};

// For a kernel that reads both matrices where they lie.
template <class PassRecurrence>
struct UnpackedArguments {
  PassRecurrence recurrence;
  const void* input_weights[kMostPlanes];
  const void* recurrent_weights[kMostPlanes];
};

struct BiasArguments {
  int parts;
  int hidden;
  int gates;
  int summed;
  struct Side {
    const double* partial_sums;
    void* input_bias;      // optional
    void* recurrent_bias;  // optional
  } sides[kMostPlanes];
};

// left[height, depth] . right[depth, width], too small to repay a GEMM's launch. Steps are in elements.
struct SmallProduct {
  const void* left;
  const void* right;
  int depth;
  int left_row_step;
  int left_depth_step;
  int right_depth_step;
};

// A contiguous matrix, as the sum of `count` parts in the accumulators' type, and of two products.
struct MatrixSum {
  void* result;
  int height;
  int width;
  const void* parts;
  long long part_bytes;
  int part_stride;  // in elements, between rows
  int count;
  SmallProduct products[2];
};

constexpr int kMostSums = 10;
// From so many elements on, each thread takes several rows.
constexpr int kLargeSum = 1 << 18;
constexpr int kLargeSumRows = 4;

// The first blocks take the biases, and the rest take the matrices in turn.
struct AddPartsArguments {
  BiasArguments biases;
  unsigned first_blocks[kMostSums + 1];  // of each matrix, and past the last
  MatrixSum matrices[kMostSums];
};

// Writes contiguous rows of `out_width`. Past `width` they are zero.
struct CopyRowsArguments {
  const void* in;
  void* out;
  long long rows;
  int in_stride;
  int width;
  int out_width;
  bool accumulate;
};

// Writes the transposes of each plane's contiguous [height, width] side by side, in `out_rows` rows. Those past `width`
// are zero.
struct TransposeArguments {
  const void* in[2];
  void* out;
  int height;
  int width;
  int out_rows;
  int out_stride;
};

// c[m, n] = op(a)[m, k] . op(b)[k, n], for each plane. Steps between planes, and strides, are in elements.
struct GemmArguments {
  const float* a;
  const float* b;
  float* c;
  long long a_step, b_step, c_step;
  int a_stride, b_stride, c_stride;
  int m, n, k;
  bool accumulate;
};

constexpr int kGemmThreads = 256;
constexpr int kGemmSide = 128;  // of a block's results
constexpr int kGemmDepth = 16;  // of a stage
constexpr int kGemmStages = 4;
constexpr int kGemmTileFloats = (kGemmSide + 8) * kGemmDepth;

struct DropoutArguments {
  const void* in;
  void* out;
  long long count;
  const unsigned long long* key;
  unsigned layer;
  unsigned long long threshold;
  double scale;
};

struct ClearPaddingArguments {
  Sequences sequences;
  const void* in;
  void* out;
  int width;
};

// Writes `count` entries of a table: `values`, or else `lengths` clamped to 0..steps.
struct TableArguments {
  static constexpr int capacity = 1000;  // kernel arguments are limited to 4 KiB

  int* table;
  int count;
  int steps;
  const long long* lengths;
  int values[capacity];
};

struct ExchangeArguments {
  void* memory;
  unsigned steps;
};

// Threads a block, for kernels that take no tiling.
constexpr int kElementwiseThreads = 256;
constexpr int kPackThreads = 512;
constexpr int kSumThreads = 512;
constexpr int kSingleStepThreads = 128;
constexpr int kExchangeThreads = 64;

// That read along a row together. They exchange nothing, so a wave may have any number of lanes.
constexpr int kRowThreads = 32;

constexpr int kWordsInFlight = 8;  // that a thread reads from a WordRing at once

constexpr int kSingleStepSequences = 8;                   // a block
constexpr int kSingleStepPitch = kSingleStepThreads + 1;  // so that threads can each read a row, from different banks

}  // namespace recurra::gpu
// NOLINTEND(*-avoid-c-arrays)
