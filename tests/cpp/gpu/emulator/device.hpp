// The emulator's parts, as they see each other.
#pragma once

#include <cstdint>
#include <filesystem>

#include "backends/gpu/runtime.hpp"

namespace recurra::gpu::emulator {

struct Device {
  int index;
  DeviceProperties properties;

  // Throws unless this thread has entered the device.
  void require_current(const std::string& user) const;
  // Does the same, and tells any Recording.
  void begin_work(const std::string& name, void* stream) const;
};

std::uint64_t seed();
bool debugging();

const Compiler& host_compiler();
std::unique_ptr<Kernel> load_kernel(const Device& device, const std::vector<std::byte>& binary,
                                    const std::string& name);
std::shared_ptr<const Product> plan_product(const Device& device, const ProductShape& shape);

// A new folder, which is removed with this object unless debugging().
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] std::string file(const std::string& name) const { return folder_ / name; }

 private:
  std::filesystem::path folder_;
};

}  // namespace recurra::gpu::emulator
