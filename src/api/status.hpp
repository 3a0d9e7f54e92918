// From exceptions to status codes.
#pragma once

#include <new>

#include "api/translate.hpp"

namespace recurra::api {

// Keeps the message for recurra_last_error().
recurra_status report(recurra_status status, const char* message) noexcept;
recurra_status status_of(ErrorKind kind) noexcept;

template <class Work>
recurra_status guarded(Work&& work) noexcept {
  try {
    work();
    return RECURRA_OK;
  } catch (const Error& error) {
    return report(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return report(RECURRA_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(RECURRA_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(RECURRA_INTERNAL_ERROR, "an exception of unknown type was thrown");
  }
}

// A failure leaves the handle null.
template <class Handle, class Describe>
recurra_status create(Handle** handle, Describe&& describe) {
  return guarded([&] {
    required(handle, "the address for the new handle") = nullptr;
    *handle = new Handle{describe()};
  });
}

}  // namespace recurra::api
