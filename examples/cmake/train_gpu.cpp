#include <cuda_runtime_api.h>

#include <stdexcept>

#include "train.hpp"

class Gpu {
 public:
  static constexpr recurra_device kKind = RECURRA_GPU;

  Gpu() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  ~Gpu() {
    for (void* block : blocks_) cudaFree(block);
    cudaStreamDestroy(stream_);
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  void* allocate(size_t bytes) {
    check(cudaMalloc(&blocks_.emplace_back(), bytes));
    return blocks_.back();
  }
  void write(float* to, const Floats& from) {
    check(cudaMemcpyAsync(to, from.data(), from.size() * sizeof(float), cudaMemcpyHostToDevice, stream_));
  }
  void read(Floats& to, const float* from) {
    check(cudaMemcpyAsync(to.data(), from, to.size() * sizeof(float), cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
  }
  void* stream() { return stream_; }

 private:
  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  }

  cudaStream_t stream_ = nullptr;
  std::vector<void*> blocks_;
};

int main() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    std::printf("no GPU: %s\n", cudaGetErrorString(status));
    return 1;
  }
  Gpu gpu;
  return train_one_step(gpu) ? 0 : 1;
}
