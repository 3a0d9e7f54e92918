#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "support/operands.hpp"

namespace recurra::test {

// The memory and stream of a device. This one is the host's.
class Device {
 public:
  virtual ~Device() = default;
  [[nodiscard]] virtual void* stream() const { return nullptr; }
  // Returns a copy, which lasts as long as this.
  virtual void* upload(const void* host, Index bytes);
  // Waits for the stream.
  virtual void download(void* host, const void* memory, Index bytes);

 private:
  std::deque<Buffer> buffers_;
};

// Like agrees(), but every call is to the C interface. A GPU is given the lengths of a padded batch in its memory.
testing::AssertionResult agrees_through_c(Device& device, const Problem& problem, const Batch& batch);

// Problems for training, with their batches, that together set every field of the C structs.
std::vector<std::pair<Problem, Batch>> every_option(DeviceKind kind);

}  // namespace recurra::test
