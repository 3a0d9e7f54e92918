// The lengths and row offsets of a batch, in the device's memory for the length of a call.
#pragma once

#include "backends/backend.hpp"
#include "backends/gpu/support/arguments.hpp"
#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

Index table_bytes(const Problem& problem);

// The values travel as kernel arguments. A captured copy would read the host's arrays again at each replay.
void write_tables(const Kernel& write_table, const Call& call, const Batch& batch);

Sequences sequences_of(const Call& call, const Inputs& inputs);

}  // namespace recurra::gpu
