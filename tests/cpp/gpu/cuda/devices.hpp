#pragma once

#include "backends/gpu/vendor/cuda/architectures.hpp"

namespace recurra::gpu {

inline const cuda::Toolchain kNewestToolchain = {130, {60, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121}};

// A P100, a V100, a T4, an A100, an RTX 4090, an H100 or an RTX 5090, by capability.
inline DeviceProperties nvidia_device(int capability, const cuda::Toolchain& toolchain = kNewestToolchain) {
  struct Card {
    int capability, multiprocessors, shared_kib, cache_mib, float64_slowness;
    double memory_rate;
  };
  Card card = {};
  for (const Card& each : {Card{60, 56, 48, 4, 2, 550}, Card{70, 80, 96, 6, 2, 590}, Card{75, 40, 64, 4, 32, 200},
                           Card{80, 108, 163, 40, 2, 1400}, Card{89, 128, 99, 72, 64, 400},
                           Card{90, 132, 227, 50, 2, 1700}, Card{120, 170, 99, 96, 64, 750}}) {
    if (each.capability <= capability) card = each;
  }
  return cuda::with_architecture(
      {.name = text(card.float64_slowness == 64 ? "Emulated GeForce sm_" : "Emulated sm_", capability),
       .capability = capability,
       .multiprocessors = card.multiprocessors,
       .shared_bytes = card.shared_kib << 10,
       .clusters = capability >= 90,
       .cooperates = true,
       .memory_rate = card.memory_rate,
       .float64_slowness = card.float64_slowness,
       .cache_bytes = card.cache_mib << 20},
      toolchain);
}

}  // namespace recurra::gpu
