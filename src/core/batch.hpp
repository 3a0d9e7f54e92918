#pragma once

#include <span>
#include <vector>

#include "core/problem.hpp"

namespace recurra {

// Where each step of each sequence lies. Tensors are time-major matrices: sequence b at step t is row
// offset(t) + b, and exists if t < its length. The factories check their input, in O(T + B).
class Batch {
 public:
  static Batch dense(Index steps, Index batch);
  static Batch packed(std::span<const Index> batch_sizes, Index rows);
  static Batch padded(Index steps, std::span<const Index> lengths);
  // The lengths stay in a GPU's memory, where kernels clamp them to 0..steps.
  static Batch padded_on_device(Index steps, Index batch, const Index* lengths);

  [[nodiscard]] BatchKind kind() const { return kind_; }
  [[nodiscard]] Index steps() const { return steps_; }
  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index rows() const { return offset(steps_); }
  // For 0 <= step <= steps().
  [[nodiscard]] Index offset(Index step) const { return offsets_.empty() ? step * size_ : offsets_[step]; }
  // Not for lengths on a device.
  [[nodiscard]] Index length(Index sequence) const { return lengths_.empty() ? steps_ : lengths_[sequence]; }

  // steps() + 1 values when packed, else empty.
  [[nodiscard]] std::span<const Index> offsets() const { return offsets_; }
  // Empty when dense, or when the lengths are on a device.
  [[nodiscard]] std::span<const Index> host_lengths() const { return lengths_; }
  [[nodiscard]] const Index* device_lengths() const { return device_lengths_; }

 private:
  Batch(BatchKind kind, Index steps, Index size) : kind_(kind), steps_(steps), size_(size) {}

  BatchKind kind_;
  Index steps_;
  Index size_;
  std::vector<Index> offsets_;
  std::vector<Index> lengths_;
  const Index* device_lengths_ = nullptr;
};

// The problem, with its four fields about the batch filled in.
Problem with_batch(Problem problem, const Batch& batch);

}  // namespace recurra
