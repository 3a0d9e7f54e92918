// What the planners know of a device.
#pragma once

#include <array>

#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

constexpr int kLargestCluster = 16;

struct Constants {
#define RECURRA_CONSTANT(name, value) double name = value;
#include "backends/gpu/constants.inc"
#undef RECURRA_CONSTANT
};

struct Hardware {
  DeviceProperties properties;
  // By cluster size: how many run at once, at one block an SM. Zero for a size that the device lacks.
  std::array<int, kLargestCluster + 1> resident_clusters{};
  Constants constants = {};
};

// The device is asked once.
const Hardware& hardware_of(Runtime& runtime);

// For a stream that has so many of the SMs, or with zero all.
Hardware share_of(Hardware whole, int multiprocessors);

}  // namespace recurra::gpu
