// What the tests of the GPU runtime have in common.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

// Sets an environment variable, or with null removes it, while this lives.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    set(value);
  }
  ~Variable() { set(before_ ? before_->c_str() : nullptr); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

 private:
  void set(const char* value) const { value == nullptr ? unsetenv(name_) : setenv(name_, value, 1); }

  const char* name_;
  std::optional<std::string> before_;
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
