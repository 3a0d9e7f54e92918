// For the benchmark's floor: a kernel whose steps are a resident strategy's exchange, and nothing else.
#pragma once

#include <string_view>

#include "backends/gpu/recurrence/request.hpp"
#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

constexpr int kExchangeBytes = 640;

KernelSource exchange_source(Strategy strategy);

// `memory` is kExchangeBytes of the device's, aligned to 128. Its first word ends as the number of exchanges made.
void launch_bare_exchange(int device_index, std::string_view strategy, unsigned steps, void* memory, void* stream);

}  // namespace recurra::gpu
