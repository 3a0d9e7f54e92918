#include "backends/gpu/support/aligned_copy.hpp"

#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {

AlignedCopy::AlignedCopy(Runtime& runtime, const Problem& problem, Pass pass, Index rows, Index width)
    : width_(width), padded_(width) {
  if (!pays(problem.type, pass, rows, width)) return;

  constexpr Index most_chunks = 8;
  const Index chunk_bytes = runtime.properties().window_bytes / 20;
  kernel_ = &load_kernel(runtime, copy_rows_source(problem.type));
  padded_ = round_up(width, 16 / size_of(problem.type));
  chunks_ = std::min(most_chunks, divide_up(rows * padded_ * size_of(problem.type), chunk_bytes));
}

// Backward, the width is the result's. In 16 bits the library has no quick way to write a narrow one that is not
// aligned.
bool AlignedCopy::pays(DataType type, Pass pass, Index rows, Index width) {
  const bool is_slow = width > kNarrow || (pass == Pass::backward && size_of(type) == 2);
  return type != DataType::float64 && width * size_of(type) % 16 != 0 && is_slow && rows >= 256;
}

void AlignedCopy::pad(const void* in, Index stride, void* out, Index rows, void* stream) const {
  copy_rows(
      *kernel_,
      {in, out, rows, narrow<int>(stride, "a row's size"), static_cast<int>(width_), static_cast<int>(padded_), false},
      stream);
}

void AlignedCopy::unpad(const void* in, void* out, Index rows, bool accumulate, void* stream) const {
  copy_rows(*kernel_,
            {in, out, rows, static_cast<int>(padded_), static_cast<int>(width_), static_cast<int>(width_), accumulate},
            stream);
}

void copy_rows(const Kernel& kernel, const CopyRowsArguments& arguments, void* stream) {
  kernel.launch(elementwise_shape(arguments.rows * kRowThreads), &arguments, stream);
}

}  // namespace recurra::gpu
