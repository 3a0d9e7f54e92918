// NVRTC. It needs neither a device nor a driver.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/runtime.hpp"

namespace recurra::gpu::cuda {

struct DeviceHeader {
  std::string name;  // as device code includes it
  std::string text;
};

// Those that the build embedded.
std::vector<DeviceHeader> device_headers();

// Throws, with the cure, if NVRTC is missing. With RECURRA_KERNEL_DEADLINE=1 in the environment, every wait in the
// kernels that it compiles traps after about ten seconds.
std::unique_ptr<Compiler> make_compiler(std::vector<DeviceHeader> headers = device_headers());

}  // namespace recurra::gpu::cuda
