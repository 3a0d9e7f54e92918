// The library's GEMMs run several times slower on rows that do not start on 16 bytes, so such matrices are copied.
#pragma once

#include "backends/gpu/support/launching.hpp"

namespace recurra::gpu {

// Launches the kernel of copy_rows_source().
void copy_rows(const Kernel& kernel, const CopyRowsArguments& arguments, void* stream);

// For GEMMs over many rows with a matrix of one width. Large ones are copied a chunk at a time.
class AlignedCopy {
 public:
  // A GEMM with a matrix no wider than this is mostly bound by memory, however it is aligned.
  static constexpr Index kNarrow = 48;

  AlignedCopy(Runtime& runtime, const Problem& problem, Pass pass, Index rows, Index width);

  // False where the rows are aligned already, or where the copies would cost more than they save.
  static bool pays(DataType type, Pass pass, Index rows, Index width);

  [[nodiscard]] bool copies() const { return kernel_ != nullptr; }
  [[nodiscard]] Index width() const { return padded_; }
  [[nodiscard]] Index chunks() const { return chunks_; }

  // The spare columns become zeros.
  void pad(const void* in, Index stride, void* out, Index rows, void* stream) const;
  void unpad(const void* in, void* out, Index rows, bool accumulate, void* stream) const;

 private:
  const Kernel* kernel_ = nullptr;
  Index width_;
  Index padded_;
  Index chunks_ = 1;
};

}  // namespace recurra::gpu
