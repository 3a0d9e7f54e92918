// NVIDIA's libraries, each opened on first use and kept for the life of the process.
#pragma once

#include <filesystem>
#include <memory>
#include <type_traits>

#include "backends/gpu/cuda/declarations.hpp"

namespace recurra::gpu::cuda {

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define RECURRA_MEMBER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;

// Each check() throws unless the status is success. `action` completes "could not ...".

struct Driver {
  RECURRA_DRIVER_FUNCTIONS(RECURRA_MEMBER)
  void check(Status status, const char* action) const;
};

struct Nvrtc {
  RECURRA_NVRTC_FUNCTIONS(RECURRA_MEMBER)
  int major = 0, minor = 0;
  std::filesystem::path file;
  void check(Status status, const char* action) const;
};

struct Blas {
  RECURRA_BLAS_FUNCTIONS(RECURRA_MEMBER)
  void check(Status status, const char* action) const;
};

#undef RECURRA_MEMBER

// These throw, with the cure, if the library is missing. Only the first needs a GPU.
const Driver& driver();
const Nvrtc& nvrtc();
const Blas& blas();

// An object of one of the libraries, with the function that destroys it.
using Owned = std::unique_ptr<void, Status (*)(Handle)>;

// While any stream is captured in the global mode, as PyTorch's are, a call that might allocate or load code would
// spoil the capture. Ours put nothing into the graph that way, so this thread is excused while one of these lives.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().check(driver().cuThreadExchangeStreamCaptureMode(&mode_), "relax the capture mode"); }
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  int mode_ = kCaptureRelaxed;
};

}  // namespace recurra::gpu::cuda
