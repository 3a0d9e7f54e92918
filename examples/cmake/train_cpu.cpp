#include <algorithm>
#include <memory_resource>

#include "train.hpp"

class Cpu {
 public:
  static constexpr recurra_device kKind = RECURRA_CPU;

  void* allocate(size_t bytes) { return memory_.allocate(bytes, RECURRA_ALIGNMENT); }
  void write(float* to, const Floats& from) { std::copy(from.begin(), from.end(), to); }
  void read(Floats& to, const float* from) { std::copy_n(from, to.size(), to.begin()); }
  void* stream() { return nullptr; }

 private:
  std::pmr::monotonic_buffer_resource memory_;
};

int main() {
  Cpu cpu;
  return train_one_step(cpu) ? 0 : 1;
}
