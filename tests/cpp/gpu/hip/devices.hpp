#pragma once

#include "backends/gpu/vendor/hip/architectures.hpp"

namespace recurra::gpu {

// One die of an MI250X for "gfx90a", an MI300X for "gfx942", and otherwise a Radeon RX 7900 XTX.
inline DeviceProperties amd_device(const std::string& architecture) {
  const bool instinct = architecture.starts_with("gfx9");
  const bool mi300 = architecture == "gfx942";
  return hip::with_architecture({.name = "Emulated " + architecture,
                                 .architecture = architecture,
                                 .multiprocessors = mi300 ? 304 : (instinct ? 110 : 48),
                                 .shared_bytes = 64 << 10,
                                 .cooperates = true,
                                 .memory_rate = mi300 ? 2500.0 : (instinct ? 960.0 : 400.0),
                                 .cache_bytes = 6 << 20},
                                instinct ? 64 : 32);
}

}  // namespace recurra::gpu
