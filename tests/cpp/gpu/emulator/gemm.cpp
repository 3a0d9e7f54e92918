#include <algorithm>
#include <cstring>

#include "gpu/emulator/device.hpp"
#include "gpu/emulator/numbers.hpp"

namespace recurra::gpu::emulator {
namespace {

// Every product asks for this much and overwrites it, so that a caller who forgets the workspace is found out.
constexpr Index kWorkspaceBytes = 1024;

double load(DataType type, const void* matrix, Index at) {
  switch (type) {
    case DataType::float16:
      return from_float16(static_cast<const unsigned short*>(matrix)[at]);
    case DataType::bfloat16:
      return from_bfloat16(static_cast<const unsigned short*>(matrix)[at]);
    case DataType::float32:
      return static_cast<const float*>(matrix)[at];
    default:
      return static_cast<const double*>(matrix)[at];
  }
}

void store(DataType type, void* matrix, Index at, double value) {
  const auto single = static_cast<float>(value);
  switch (type) {
    case DataType::float16:
      static_cast<unsigned short*>(matrix)[at] = to_float16(single);
      break;
    case DataType::bfloat16:
      static_cast<unsigned short*>(matrix)[at] = to_bfloat16(single);
      break;
    case DataType::float32:
      static_cast<float*>(matrix)[at] = single;
      break;
    default:
      static_cast<double*>(matrix)[at] = value;
  }
}

void require(bool condition, const char* problem) {
  if (!condition) fail(ErrorKind::device, "a product ", problem);
}

bool aligned(const void* pointer, Index bytes) {
  return pointer != nullptr && reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

bool rows_are_apart(Index rows, Index columns, const MatrixLayout& layout) {
  if (layout.transposed) std::swap(rows, columns);
  return rows == 1 || layout.stride >= columns;
}

class EmulatedGemm final : public Gemm {
 public:
  EmulatedGemm(const Device& device, const GemmShape& shape) : device_(device), shape_(shape) {
    require(shape.m > 0 && shape.n > 0 && shape.k > 0, "has a size of zero");
    require(rows_are_apart(shape.m, shape.k, shape.a) && rows_are_apart(shape.k, shape.n, shape.b) &&
                rows_are_apart(shape.m, shape.n, {.stride = shape.c_stride}),
            "has a stride shorter than a row");
    require(shape.result == shape.operand || (size_of(shape.operand) == 2 && shape.result == DataType::float32),
            "has a result whose type does not go with its operands'");
  }

  [[nodiscard]] Index workspace_bytes() const override { return kWorkspaceBytes; }

  void run(const void* a, const void* b, void* c, bool accumulate, void* workspace, void* stream) const override {
    device_.begin_work("product", stream);
    require(aligned(a, size_of(shape_.operand)) && aligned(b, size_of(shape_.operand)) &&
                aligned(c, size_of(shape_.result)) && aligned(workspace, kAlignment),
            "is given a null or misaligned pointer");
    std::memset(workspace, 0xff, kWorkspaceBytes);

    const Repeats& repeats = shape_.repeats;
    const Index bytes = size_of(shape_.operand);
    for (Index i = 0; i < repeats.count; ++i) {
      multiply(advance(a, i * repeats.a * bytes), advance(b, i * repeats.b * bytes),
               advance(c, i * repeats.c * size_of(shape_.result)), accumulate);
    }
  }

 private:
  void multiply(const void* a, const void* b, void* c, bool accumulate) const {
    const Index n = shape_.n;
    std::vector<double> right(shape_.k * n);
    for (Index k = 0; k < shape_.k; ++k) {
      for (Index column = 0; column < n; ++column) right[k * n + column] = operand(b, shape_.b, k, column);
    }
    std::vector<double> sums(n);
    for (Index row = 0; row < shape_.m; ++row) {
      const Index start = row * shape_.c_stride;
      for (Index column = 0; column < n; ++column)
        sums[column] = accumulate ? load(shape_.result, c, start + column) : 0;
      for (Index k = 0; k < shape_.k; ++k) {
        const double left = operand(a, shape_.a, row, k);
        for (Index column = 0; column < n; ++column) sums[column] += left * right[k * n + column];
      }
      for (Index column = 0; column < n; ++column) store(shape_.result, c, start + column, sums[column]);
    }
  }

  [[nodiscard]] double operand(const void* matrix, const MatrixLayout& layout, Index row, Index column) const {
    if (layout.transposed) std::swap(row, column);
    const double value = load(shape_.operand, matrix, row * layout.stride + column);
    const bool tf32 = shape_.tf32 && shape_.operand == DataType::float32 && device_.properties.tf32;
    return tf32 ? round_mantissa(static_cast<float>(value), 13) : value;
  }

  const Device& device_;
  GemmShape shape_;
};

}  // namespace

std::shared_ptr<const Gemm> plan_gemm(const Device& device, const GemmShape& shape) {
  return std::make_shared<EmulatedGemm>(device, shape);
}

}  // namespace recurra::gpu::emulator
