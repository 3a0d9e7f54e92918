#include "api/status.hpp"

#include <array>
#include <cstdio>

namespace recurra::api {
namespace {

// Of a fixed size, so that running out of memory can be reported.
thread_local std::array<char, 4096> last_error{};

}  // namespace

recurra_status report(recurra_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

recurra_status status_of(ErrorKind kind) noexcept {
  switch (kind) {
    case ErrorKind::invalid_argument:
      return RECURRA_INVALID_ARGUMENT;
    case ErrorKind::unsupported:
      return RECURRA_UNSUPPORTED;
    case ErrorKind::out_of_memory:
      return RECURRA_OUT_OF_MEMORY;
    case ErrorKind::device:
      return RECURRA_DEVICE_ERROR;
  }
  return RECURRA_INTERNAL_ERROR;
}

}  // namespace recurra::api

const char* recurra_last_error() { return recurra::api::last_error.data(); }
