#include "backends/gpu/layer/batch_tables.hpp"

#include "backends/gpu/support/launching.hpp"

namespace recurra::gpu {

// One table holds the lengths, unless the batch is dense, and then the offsets, if it is packed.
Index table_bytes(const Problem& problem) {
  if (problem.batch_kind == BatchKind::dense) return 0;
  return (problem.batch + (problem.batch_kind == BatchKind::packed ? problem.steps : 0)) * Index{sizeof(int)};
}

void write_tables(const Kernel& write_table, const Call& call, const Batch& batch) {
  TableArguments arguments = {.table = static_cast<int*>(call.tables),
                              .count = static_cast<int>(batch.size()),
                              .steps = static_cast<int>(batch.steps()),
                              .lengths = reinterpret_cast<const long long*>(batch.device_lengths()),
                              .values = {}};
  if (arguments.lengths != nullptr) {
    write_table.launch(elementwise_shape(arguments.count), &arguments, call.stream);
    return;
  }
  const Index entries = batch.size() + (batch.kind() == BatchKind::packed ? batch.steps() : 0);
  for (Index first = 0; first < entries; first += TableArguments::capacity) {
    arguments.count = static_cast<int>(std::min<Index>(TableArguments::capacity, entries - first));
    for (Index i = first; i < first + arguments.count; ++i) {
      arguments.values[i - first] =
          static_cast<int>(i < batch.size() ? batch.length(i) : batch.offset(i - batch.size()));
    }
    write_table.launch(elementwise_shape(arguments.count), &arguments, call.stream);
    arguments.table += arguments.count;
  }
}

Sequences sequences_of(const Call& call, const Inputs& inputs) {
  const Batch& batch = *inputs.batch;
  const auto* table = static_cast<const int*>(call.tables);
  return {.offsets = batch.kind() == BatchKind::packed ? table + batch.size() : nullptr,
          .lengths = batch.kind() == BatchKind::dense ? nullptr : table,
          .resets = inputs.resets,
          .steps = static_cast<int>(batch.steps()),
          .batch = static_cast<int>(batch.size()),
          .rows = static_cast<int>(batch.rows())};
}

}  // namespace recurra::gpu
