// A vendor for tests: it defines open_runtime(), and runs the real kernels on the CPU. Device memory is host memory,
// a stream is any pointer, and work is done by the time its call returns. Whatever a GPU would refuse, trap on or hang
// on throws an Error, except that an access past the end of shared memory is a segmentation fault.
//
// RECURRA_EMULATOR_DEBUG=1 compiles kernels with -O0 -g, and leaves their files for the debugger.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace recurra::gpu::emulator {

// Device indices.
constexpr int kHopper = 0;
constexpr int kSecondHopper = 1;  // its windows of input terms are tiny
constexpr int kAmpere = 2;        // no clusters
constexpr int kTuring = 3;        // matrix units for float16 alone
constexpr int kSlice = 4;         // so small that a test's layer outgrows it
// These run the portable kernels, through the real device header for HIP.
constexpr int kMi250 = 5;
constexpr int kMi300 = 6;   // waves of 64
constexpr int kRadeon = 7;  // waves of 32, and tiny windows
constexpr int kPascal = 8;  // NVIDIA again, with no matrix units

// Sets the order in which later launches run their threads and deliver their sends. A right kernel's results do not
// depend on it. It starts as RECURRA_EMULATOR_SEED, or zero.
void set_seed(std::uint64_t seed);

// The device that this thread has entered, or -1.
int current_device();

// How many kernels this process has compiled.
int compilations();

struct Work {
  int device;
  std::string name;  // a kernel's, "product" or "zero"
  void* stream;
};

// Notes the work that this thread does while it lives.
class Recording {
 public:
  Recording();
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  [[nodiscard]] const std::vector<Work>& work() const { return work_; }

 private:
  std::vector<Work> work_;
};

}  // namespace recurra::gpu::emulator
