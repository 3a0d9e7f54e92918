#include "backends/gpu/layer/sums.hpp"

namespace recurra::gpu {
namespace {

Index blocks_of(const MatrixSum& matrix) {
  const Index rows_each = Index{matrix.height} * matrix.width < kLargeSum ? 1 : kLargeSumRows;
  return divide_up(divide_up(matrix.height, rows_each) * matrix.width, kSumThreads);
}

}  // namespace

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
    if (i < matrices) blocks += blocks_of(waiting_.matrices[i]);
  }
  if (blocks == 0) return;
  kernel_.launch(
      {.blocks = static_cast<unsigned>(blocks), .threads = kSumThreads, .shared_bytes = kSumThreads * sizeof(double)},
      &waiting_, stream_);
}

}  // namespace recurra::gpu
