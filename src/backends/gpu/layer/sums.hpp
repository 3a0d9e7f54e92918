// Gathers the sums that end a layer's backward pass, so that few launches make them all.
#pragma once

#include "backends/gpu/support/launching.hpp"

namespace recurra::gpu {

// For one call. Nothing is sure to be done before launch().
class Sums {
 public:
  // `kernel` is add_parts_source()'s. The parts wait in `workspace`.
  Sums(const Kernel& kernel, void* stream, void* workspace = nullptr, Index bytes = 0)
      : kernel_(kernel), stream_(stream), workspace_(workspace), bytes_(bytes) {}

  // Whether a product costs less as a SmallProduct than as a GEMM.
  static bool takes_product(const DeviceProperties& device, Index height, Index width, Index depth);

  // Lends `bytes` of the workspace, of which the first `kept` hold parts, and the rest is the next caller's too.
  // Launches what waits, if that is in the way.
  void* borrow(Index bytes, Index kept);

  void add(const MatrixSum& matrix);
  void add(const BiasArguments& biases, int planes);
  void launch();

  [[nodiscard]] void* stream() const { return stream_; }

 private:
  const Kernel& kernel_;
  void* stream_;
  void* workspace_;
  Index bytes_;
  Arena kept_;
  AddPartsArguments waiting_ = {};
  int matrices_ = 0;
  Index bias_blocks_ = 0;
};

}  // namespace recurra::gpu
