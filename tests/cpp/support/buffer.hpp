#pragma once

#include <cstddef>
#include <vector>

#include "core/problem.hpp"

namespace recurra::test {

using Values = std::vector<double>;

// To nearest, ties to even.
double round_to(DataType type, double value);
double round_to_bits(int significant_bits, double value);
int significant_bits(DataType type);

// Host memory between two guard bands. It starts with every bit set, which is NaN in each data type.
class Buffer {
 public:
  Buffer() = default;
  // Starts `skew` bytes past a boundary of kAlignment.
  explicit Buffer(Index bytes, Index skew = 0);
  Buffer(DataType type, const Values& values, Index skew = 0);
  Buffer(Buffer&&) = default;
  Buffer& operator=(Buffer&&) = default;

  // Null when empty.
  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Values read(DataType type) const;
  [[nodiscard]] std::vector<std::byte> bytes() const { return {data_, data_ + size_}; }
  [[nodiscard]] bool guards_intact() const;
  void poison();

 private:
  std::vector<std::byte> storage_;
  std::byte* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace recurra::test
