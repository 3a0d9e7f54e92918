// The emulator's parts, as they see each other.
#pragma once

#include <cstdint>

#include "backends/gpu/vendor/runtime.hpp"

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
std::shared_ptr<const Gemm> plan_gemm(const Device& device, const GemmShape& shape);

}  // namespace recurra::gpu::emulator
