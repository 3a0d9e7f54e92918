#pragma once

#include "cell/program.hpp"
#include "core/precision.hpp"
#include "core/problem.hpp"

// The inner loops, which alone are compiled once an instruction set. `Real` is the type of the arithmetic.
//
// Rows of Real in scratch are padded to whole vectors, which kernels read and write freely; what the padding holds
// never reaches a result. A "column" of a packed matrix is one vector wide, and is stored as `depth` vectors in a row.
namespace recurra::cpu {

template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;

  [[gnu::always_inline]] T* operator[](Index row) const { return data + row * stride; }
  // The same rows from an element on. Null stays null.
  [[nodiscard, gnu::always_inline]] Rows from(Index row, Index element) const {
    return {data == nullptr ? nullptr : (*this)[row] + element, stride};
  }
  [[gnu::always_inline]] operator Rows<const T>() const { return {data, stride}; }  // NOLINT(*-explicit-*)
};

// Part of a tensor, unpadded. The stride counts elements of the tensor's own format.
struct Block {
  const void* data;
  Index stride;
  Index rows;
  Index width;
};

// out = left * (a matrix) + addend
template <class Real>
struct Product {
  Rows<const Real> left;  // unpadded will do
  Index rows;
  Rows<const Real> addend;  // null for none; a stride of zero for a bias; may be `out`
  Rows<Real> out;
};

template <class Real>
using ProductKernel = void (*)(const Product<Real>& product, Rows<const Real> columns, Index count, Index depth);

// The vectors that precede an int8 column's weights. The sum is that of the weights.
struct ColumnHeader {
  enum { scale, zero_point, sum, vectors };
};
constexpr Index kMaxIntegerDepth = 1 << 16;  // or a sum could overflow

// One form of packed matrix, and the product with it. A lane holds `group` successive terms of the depth. If that is
// more than one, columns are padded with zeros to whole squares of lanes, and left sides must be prepared.
template <class Real>
struct Multiplier {
  Precision precision = Precision::float32;  // which stands for Real
  Index group = 1;
  double speed = 1;  // beside that of Real, roughly
  void (*prepare)(Rows<const Real> from, Index rows, Index depth, Rows<Real> to) = nullptr;
  ProductKernel<Real> multiply = nullptr;
  // The same for one row. It may be faster, but rounds differently; for Real, in a way that depends on `count`.
  ProductKernel<Real> multiply_row = nullptr;
  // As a Format's, into columns of this form: two from the problem's tensors, and one from Real. Null if only a Model
  // packs it.
  void (*transpose)(const Block& from, Rows<Real> to) = nullptr;
  void (*pack)(const Block& from, Rows<Real> columns) = nullptr;
  void (*pack_native)(const Block& from, Rows<Real> columns) = nullptr;

  // The sizes count Reals.
  [[nodiscard]] Index words(Index depth, Index lanes) const {
    return group == 1 ? depth : round_up(divide_up(depth, group), lanes);
  }
  [[nodiscard]] Index column_size(Index depth, Index lanes) const {
    const Index header = precision == Precision::int8 ? ColumnHeader::vectors * lanes : 0;
    return header + words(depth, lanes) * lanes * group * size_of(precision) / size_of(Precision::float32);
  }
  [[nodiscard]] Index prepared_size(Index depth, Index lanes) const {
    return prepare == nullptr ? 0 : (precision == Precision::int8 ? lanes : 0) + words(depth, lanes);
  }

  // The left side as `multiply` takes it, which may be in `room`.
  [[nodiscard]] Rows<const Real> prepared(Rows<const Real> left, Index rows, Index depth, Rows<Real> room) const {
    if (prepare == nullptr) {
      return left;
    }
    prepare(left, rows, depth, room);
    return room;
  }
};

// For matrices narrower than float32. One that is absent has no `multiply`.
struct Multipliers {
  Multiplier<float> float16{}, bfloat16{}, int8{};
};

// One step of `rows` sequences, for the hidden units from `first` to `last`.
template <class Real>
struct CellRange {
  Index rows;
  Index first, last;
  Index hidden;
  const Index* tensor_rows;  // where each sequence lies in the reserve
  Real clip, gate_clip;
};

template <class Real>
struct CellForward {
  Rows<const Real> input, recurrent;  // from unit `first` on: a vector for each gate, then the next vector of units
  Rows<const Real> previous_h;
  Rows<Real> h, c;             // c is updated in place
  Rows<Real> reserve;          // [saved, hidden] a row, unpadded; null in inference
  Rows<const Real> peepholes;  // [3, hidden], or null
};

template <class Real>
using CellKernel = void (*)(const CellRange<Real>& range, const CellForward<Real>& operands);

// For a CellOptions with the usual activations. When a GRU resets first, `forward` takes two gates' recurrent terms and
// writes the reset h, and `candidate` takes the product of that.
template <class Real>
struct OnnxKernels {
  CellKernel<Real> forward, candidate;
};

template <class Real>
struct CellBackward {
  Rows<const Real> reserve;
  Rows<const Real> previous_h;
  Rows<Real> dh, dc;                // become those of the previous state, less the path through the product
  Rows<Real> d_input, d_recurrent;  // [gates, hidden] a row, unpadded; the same rows if all gates are summed
};

// A chunk of the steps of one sequence. Every chunk but the last has an even number.
template <class Real>
struct Recurrence {
  Index steps, hidden;
  bool starts, ends;  // whether it is the first chunk, and the last
  Real clip;
  Rows<const Real> columns;  // of the recurrent weights
  const Real* bias;          // theirs
  Rows<const Real> input;    // terms, by step
  Rows<Real> h, c;           // a step reads its own row and writes the next
  Real* ahead;               // part of the next step's recurrent terms, kept from chunk to chunk
  const Index* tensor_rows;
  Rows<Real> reserve;
};

// What depends on the format in which a tensor is stored.
template <class Real>
struct Format {
  Index bytes;
  void (*load)(const void* from, Index count, Real* to);
  void (*add)(const void* from, Index count, Real* to);
  void (*store)(const Real* from, Index count, void* to);
  void (*transpose)(const Block& from, Rows<Real> to);
  void (*pack)(const Block& from, Rows<Real> columns);
  // Makes one vector of each output row from the transpose of up to a vector's worth of weight rows, where they lie.
  void (*multiply_in_place)(const Product<Real>& product, const Block& weights);
  // The product with the weights themselves, where they lie.
  void (*multiply_back_in_place)(const Product<Real>& product, const Block& weights);
};

// What an operation of a cell program works on. Rows may start at any address, and are written in whole vectors.
template <class Real>
struct Strip {
  Rows<const Real> first, second, third;  // as many as it has operands
  Rows<Real> out;
  Index rows, width;
};

template <class Real>
struct Operations {
  using Kernel = void (*)(const Strip<Real>& strip);

  math::Values<Kernel, cell::kOps>
      by_op;  // for those on single units, `broadcast` and `sum`, whose width is its operand's
  // Copies vectors that lie so many vectors `apart`.
  void (*take_vectors)(const Strip<Real>& strip, Index apart);
};

template <class Real>
struct Kernels {
  Index lanes;
  Format<Real> stored;  // the problem's tensors
  Format<Real> native;  // Real itself
  Multiplier<Real> plain;
  Multiplier<Real> paired;  // for a problem in bfloat16, if the processor multiplies in it
  CellKernel<Real> forward;
  CellKernel<Real> rough_forward;  // for products of rounded activations
  void (*solo)(const Recurrence<Real>& chunk);
  void (*backward)(const CellRange<Real>& range, const CellBackward<Real>& operands);
  void (*add_rows)(Rows<const Real> from, Index rows, Index width, double* totals);
  const Operations<Real>* arithmetic;
};

struct InstructionSet {
  const char* name;
  Kernels<float> (*single_precision)(CellKind cell, DataType type);
  Kernels<double> (*double_precision)(CellKind cell, DataType type);
  OnnxKernels<float> (*variant)(CellKind cell, bool reset_before);
  const Multipliers* multipliers;  // null for none
  // Runs `rounds` of multiply-adds that wait for nothing, and returns how many floating-point operations that was.
  double (*multiply_adds)(Index rounds);
  // Returns the sum of what it reads.
  float (*read)(const float* from, Index count);
};

// Instructions that some processors add to a set, for narrow numbers.
struct Extension {
  const char* name;
  const InstructionSet* base;
  bool (*usable)();
  Multipliers multipliers;
};

// Each is defined only in builds for its processor family.
extern const InstructionSet kAvx512;
extern const InstructionSet kAvx2;
extern const InstructionSet kNeon;
extern const InstructionSet kBaseline;
extern const Multipliers kAvx512Narrow;
extern const Multipliers kAvx2Narrow;
extern const Extension kAmx;
extern const Extension kAvx512Bf16;
extern const Extension kAvx512Vnni;
extern const Extension kAvx2Vnni;
extern const Extension kNeonDot;

}  // namespace recurra::cpu
