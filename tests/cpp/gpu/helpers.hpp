// What the tests of the GPU runtime have in common.
#pragma once

#include <string>

#include "backends/gpu/runtime.hpp"

namespace recurra::gpu {

class Entered {
 public:
  explicit Entered(const Runtime& runtime) : runtime_(runtime) { runtime_.enter(); }
  ~Entered() { runtime_.leave(); }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

 private:
  const Runtime& runtime_;
};

// A kernel of kernels/probes.cuh, and its arguments.
inline KernelSource probe(const std::string& type) { return {"gpu/kernels/probes.cuh", "probe", type}; }
struct ProbeArguments {
  const void* in;
  void* out;
  int option;
};

// The message of the Error that it throws, or nothing.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

inline bool contains(const std::string& whole, const char* part) { return whole.find(part) != std::string::npos; }

}  // namespace recurra::gpu
