// A row in a table of emulated layers: both directions, in training, on the kernels that `backend` asks for.
#pragma once

#include <optional>
#include <ostream>
#include <string_view>

#include "gpu/emulator/emulator.hpp"
#include "stack/plan.hpp"

namespace recurra::gpu {

struct Case {
  const char* name;
  const char* backend;
  CellKind cell;
  DataType type;
  Index hidden;
  Index projection;
  Index batch;
  bool tf32 = true;
  int device = emulator::kHopper;
};

inline std::ostream& operator<<(std::ostream& out, const Case& shape) { return out << shape.name; }

inline Problem problem_of(const Case& shape, std::optional<int> device = {}) {
  return {.cell = shape.cell,
          .type = shape.type,
          .input = 7,
          .hidden = shape.hidden,
          .projection = shape.projection,
          .direction = Direction::both,
          .training = true,
          .tf32 = shape.tf32 && !std::string_view(shape.backend).starts_with("stepwise"),
          .device_kind = DeviceKind::gpu,
          .device_index = device.value_or(shape.device),
          .backend = shape.backend};
}

}  // namespace recurra::gpu
