#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "core/error.hpp"

namespace recurra::gpu {

// A new folder, which is removed with this object unless it is to be kept.
class Scratch {
 public:
  explicit Scratch(bool keep = false) : keep_(keep) {
    std::string name = std::filesystem::temp_directory_path() / "recurra-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) fail(ErrorKind::device, "could not create ", name);
    folder_ = name;
  }
  ~Scratch() {
    std::error_code ignored;
    if (!keep_) std::filesystem::remove_all(folder_, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] std::string file(const std::string& name) const { return folder_ / name; }

 private:
  bool keep_;
  std::filesystem::path folder_;
};

}  // namespace recurra::gpu
