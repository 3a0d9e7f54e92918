// The library's products run several times slower on rows that do not start on 16 bytes, so such matrices are copied.
#pragma once

#include "backends/gpu/launching.hpp"

namespace recurra::gpu {

// For products over many rows with a matrix of one width. Large ones are copied a piece at a time.
class Padding {
 public:
  // A product with a matrix no wider than this is bound by memory, however it is aligned.
  static constexpr Index kNarrow = 48;

  Padding(Runtime& runtime, const Problem& problem, Index rows, Index width);

  // False where the rows are aligned already, or where the copies would cost more than they save.
  static bool pays(DataType type, Index rows, Index width);

  [[nodiscard]] bool copies() const { return kernel_ != nullptr; }
  [[nodiscard]] Index width() const { return padded_; }
  [[nodiscard]] Index pieces() const { return pieces_; }

  // The spare columns become zeros.
  void pad(const void* in, Index stride, void* out, Index rows, void* stream) const;
  void unpad(const void* in, void* out, Index rows, bool accumulate, void* stream) const;

 private:
  void copy(const CopyRowsArguments& arguments, void* stream) const;

  const Kernel* kernel_ = nullptr;
  Index width_;
  Index padded_;
  Index pieces_ = 1;
};

}  // namespace recurra::gpu
