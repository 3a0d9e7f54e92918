#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace recurra {

enum class ErrorKind {
  invalid_argument,  // the caller's mistake
  unsupported,       // a valid request past a limit, or one that the chosen back end cannot serve
  out_of_memory,
  device,  // a driver, compiler or vendor library is missing or failed
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // a program's own may part the digits of a number, even in a kernel's source
  (out << ... << parts);
  return out.str();
}

// "a, b, c"
template <class Names>
std::string listed(const Names& names) {
  std::string list;
  for (const auto& name : names) {
    list += text(list.empty() ? "" : ", ", name);
  }
  return list;
}

template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

}  // namespace recurra
