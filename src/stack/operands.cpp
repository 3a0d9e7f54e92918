#include "stack/operands.hpp"

#include <cstdint>
#include <initializer_list>

namespace recurra {
namespace {

constexpr auto kInvalid = ErrorKind::invalid_argument;

struct Operand {
  const char* name;
  const void* memory;
};

template <class... Name>
void check_alignment(const void* memory, Index alignment, const Name&... name) {
  if (reinterpret_cast<std::uintptr_t>(memory) % alignment != 0) {
    fail(kInvalid, name..., " is at ", memory, "; it must be aligned to ", alignment, " bytes");
  }
}

void check_optional(const Problem& problem, std::initializer_list<Operand> operands) {
  for (const auto& [name, memory] : operands) {
    check_alignment(memory, size_of(problem.type), name);
  }
}

void check_required(const Problem& problem, const Operand& operand, Index elements) {
  if (operand.memory == nullptr && elements > 0) {
    fail(kInvalid, operand.name, " is null; it must hold ", elements, " elements");
  }
  check_optional(problem, {operand});
}

void check_cell_states(const Problem& problem, std::initializer_list<Operand> operands) {
  for (const auto& [name, memory] : operands) {
    if (memory != nullptr && problem.cell != CellKind::lstm) {
      fail(kInvalid, name, " is given, but a ", name_of(problem.cell), " cell has no cell state; pass null");
    }
  }
  check_optional(problem, operands);
}

void check_batch(const Problem& problem, const Batch* batch) {
  if (batch == nullptr) {
    fail(kInvalid, "the batch is null; every call needs one");
  }
  if (batch->kind() != problem.batch_kind || batch->steps() != problem.steps || batch->size() != problem.batch ||
      batch->rows() != problem.rows) {
    fail(kInvalid, "the batch is ", name_of(batch->kind()), " with ", batch->steps(), " steps, ", batch->size(),
         " sequences and ", batch->rows(), " rows; the plan was made for one that is ", name_of(problem.batch_kind),
         " with ", problem.steps, ", ", problem.batch, " and ", problem.rows);
  }
  if (batch->device_lengths() != nullptr && problem.device_kind == DeviceKind::cpu) {
    fail(kInvalid, "the lengths are on a GPU, but the plan is for the CPU; give them as host lengths");
  }
  check_alignment(batch->device_lengths(), sizeof(Index), "lengths");
}

template <class Pointer>
void check_weights(const Problem& problem, const char* name, std::span<const WeightsOf<Pointer>> weights,
                   bool required) {
  const Index expected = problem.layers * problem.directions();
  if (std::ssize(weights) != expected) {
    fail(kInvalid, name, " has ", weights.size(), " entries; it needs ", expected, ", one a layer and direction");
  }
  for (Index index = 0; index < expected; ++index) {
    const WeightsOf<Pointer>& set = weights[index];
    if (!problem.bias && (set.input_bias != nullptr || set.recurrent_bias != nullptr)) {
      fail(kInvalid, name, "[", index, "] has a bias, but the plan was made without; pass null");
    }
    if (problem.projection == 0 && set.projection != nullptr) {
      fail(kInvalid, name, "[", index, "] has a projection, but the plan was made without; pass null");
    }
    const auto check_member = [&](const char* member, const void* memory, Index elements) {
      if (required && memory == nullptr && elements > 0) {
        fail(kInvalid, name, "[", index, "].", member, " is null; it must hold ", elements, " elements");
      }
      check_alignment(memory, size_of(problem.type), name, "[", index, "].", member);
    };
    for_each_weight(check_member, set, weight_sizes(problem, index / problem.directions()));
  }
}

}  // namespace

void check(const Problem& problem, std::span<const Weights> weights) {
  check_weights(problem, "weights", weights, /*required=*/true);
}

void check(const Problem& problem, const Inputs& inputs) {
  check_batch(problem, inputs.batch);
  check_required(problem, {"x", inputs.x}, problem.rows * problem.input);
  check_optional(problem, {{"h0", inputs.h0}});
  check_cell_states(problem, {{"c0", inputs.c0}});
  if (inputs.resets != nullptr && !problem.resets) {
    fail(kInvalid, "resets are given to a plan that was made without them; make it with RECURRA_RESETS");
  }
  if (problem.drops() && inputs.dropout_key == nullptr) {
    fail(kInvalid, "dropout_key is null; dropout of ", problem.dropout, " needs a 64-bit key in the device's memory");
  }
  check_alignment(inputs.dropout_key, sizeof(std::uint64_t), "dropout_key");
}

void check(const Problem& problem, const Outputs& outputs) {
  check_required(problem, {"y", outputs.y}, problem.rows * problem.output_width());
  check_optional(problem, {{"hn", outputs.hn}});
  check_cell_states(problem, {{"cn", outputs.cn}, {"cell_states", outputs.cell_states}});
}

void check(const Problem& problem, const Gradients& gradients) {
  check_required(problem, {"y", gradients.y}, problem.rows * problem.output_width());
  check_optional(problem, {{"dy", gradients.dy}, {"dhn", gradients.dhn}, {"dx", gradients.dx}, {"dh0", gradients.dh0}});
  check_cell_states(problem,
                    {{"dcn", gradients.dcn}, {"dcell_states", gradients.dcell_states}, {"dc0", gradients.dc0}});
  if (!gradients.weights.empty()) {
    check_weights(problem, "dweights", gradients.weights, /*required=*/false);
  }
}

void check_region(const char* name, const void* memory, Index bytes) {
  if (bytes == 0) {
    return;
  }
  if (memory == nullptr) {
    fail(kInvalid, name, " is null; this plan needs ", bytes, " bytes");
  }
  check_alignment(memory, kAlignment, name);
}

}  // namespace recurra
