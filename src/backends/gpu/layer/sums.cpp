#include "backends/gpu/layer/sums.hpp"

namespace recurra::gpu {

// A thread walks the whole depth, and an SM makes about 16 multiplications a cycle, each from two loads.
bool Sums::takes_product(const DeviceProperties& device, Index height, Index width, Index depth) {
  constexpr Index deepest = 256;
  constexpr Index launch_cycles = 2048;
  return depth <= deepest && height * width * depth <= 16 * launch_cycles * device.multiprocessors;
}

void* Sums::borrow(Index bytes, Index kept) {
  if (kept_.size() + bytes > bytes_) {
    launch();
    kept_ = {};
  }
  return advance(workspace_, kept_.take(kept));
}

void Sums::add(const MatrixSum& matrix) {
  if (matrices_ == kMostSums) launch();
  waiting_.matrices[matrices_++] = matrix;
}

void Sums::add(const BiasArguments& biases, int planes) {
  waiting_.biases = biases;
  bias_blocks_ = planes * divide_up(Index{2 * biases.gates - biases.summed} * biases.hidden, kRowThreads);
}

void Sums::launch() {
  const int matrices = std::exchange(matrices_, 0);
  Index blocks = std::exchange(bias_blocks_, 0);
  for (int i = 0; i <= matrices; ++i) {
    waiting_.first_blocks[i] = narrow<int>(blocks, "the number of blocks");
    if (i < matrices) blocks += divide_up(Index{waiting_.matrices[i].height} * waiting_.matrices[i].width, kSumThreads);
  }
  if (blocks == 0) return;
  kernel_.launch(
      {.blocks = static_cast<unsigned>(blocks), .threads = kSumThreads, .shared_bytes = kSumThreads * sizeof(double)},
      &waiting_, stream_);
}

}  // namespace recurra::gpu
