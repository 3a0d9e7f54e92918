// For the benchmark's floor: a kernel whose steps are a resident strategy's exchange, and nothing else.
#pragma once

#include <string_view>

namespace recurra::gpu {

constexpr int kExchangeBytes = 640;

// `memory` is kExchangeBytes of the device's, aligned to 128. Its first word ends as the number of exchanges made.
void launch_bare_exchange(int device_index, std::string_view strategy, unsigned steps, void* memory, void* stream);

}  // namespace recurra::gpu
