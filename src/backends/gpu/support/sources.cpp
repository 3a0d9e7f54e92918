#include "backends/gpu/support/sources.hpp"

#include <array>

namespace recurra::gpu {
namespace {

std::string_view device_type(CellKind cell) {
  constexpr std::array<std::string_view, 4> names = {"math::Lstm", "math::Gru", "math::Tanh", "math::Relu"};
  return names.at(static_cast<int>(cell));
}

KernelSource elementwise(std::string_view name, std::string_view kernel, DataType type) {
  return source("support/elementwise", name, text(kernel, "<", gpu::device_type(type), ">"));
}

}  // namespace

std::string_view device_type(DataType type) {
  constexpr std::array<std::string_view, 4> names = {"float", "Half", "BFloat16", "double"};
  return names.at(static_cast<int>(type));
}

KernelSource source(std::string_view file, std::string_view name, std::string type) {
  return {text("backends/gpu/", file, ".cuh"), text("recurra_", name), std::move(type)};
}

KernelSource recurrence_source(std::string_view family, std::string_view strategy, const Problem& problem, Pass pass,
                               std::string_view last) {
  const bool forward = pass == Pass::forward;
  return source(text("recurrence/", family, "/kernel"),
                text(strategy, "_", name_of(problem.cell), forward ? "_forward" : "_backward"),
                text(family, forward ? "::Forward<" : "::Backward<", device_type(problem.cell), ", ",
                     device_type(problem.type), last.empty() ? "" : ", ", last, ">"));
}

std::string braced(std::initializer_list<int> fields) { return text("{", listed(fields), "}"); }

KernelSource add_parts_source(DataType type) {
  return source("support/add_parts", "add_parts", text("AddParts<", device_type(type), ">"));
}

KernelSource copy_rows_source(DataType type) { return elementwise("copy_rows", "CopyRows", type); }
KernelSource transpose_source(DataType type) { return elementwise("transpose", "Transpose", type); }
KernelSource dropout_source(DataType type) { return elementwise("dropout", "Dropout", type); }
KernelSource clear_padding_source(DataType type) { return elementwise("clear_padding", "ClearPadding", type); }
KernelSource table_source() { return source("support/elementwise", "write_table", "WriteTable"); }

}  // namespace recurra::gpu
