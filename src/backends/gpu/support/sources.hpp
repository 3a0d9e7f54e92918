// Names kernels for the compiler.
#pragma once

#include <initializer_list>

#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

std::string_view device_type(DataType type);

// `file` is relative to this back end's folder.
KernelSource source(std::string_view file, std::string_view name, std::string type);

// The type `family::Forward<Cell, T, last>` or its Backward, from the family's kernel.cuh.
KernelSource recurrence_source(std::string_view family, std::string_view strategy, const Problem& problem, Pass pass,
                               std::string_view last);

// "{1, 2, 3}"
std::string braced(std::initializer_list<int> fields);

KernelSource add_parts_source(DataType type);

// The kernels of elementwise.cuh.
KernelSource copy_rows_source(DataType type);
KernelSource transpose_source(DataType type);
KernelSource dropout_source(DataType type);
KernelSource clear_padding_source(DataType type);
KernelSource table_source();

}  // namespace recurra::gpu
