#include "api/translate.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "core/limits.hpp"

namespace recurra::api {
namespace {

constexpr bool same(auto ours, int theirs) { return static_cast<int>(ours) == theirs; }

static_assert(same(CellKind::lstm, RECURRA_LSTM) && same(CellKind::gru, RECURRA_GRU) &&
              same(CellKind::tanh, RECURRA_RNN_TANH) && same(CellKind::relu, RECURRA_RNN_RELU));
static_assert(same(DataType::float32, RECURRA_FLOAT32) && same(DataType::float16, RECURRA_FLOAT16) &&
              same(DataType::bfloat16, RECURRA_BFLOAT16) && same(DataType::float64, RECURRA_FLOAT64));
static_assert(same(Direction::forward, RECURRA_FORWARD) && same(Direction::reverse, RECURRA_REVERSE) &&
              same(Direction::both, RECURRA_BIDIRECTIONAL));
static_assert(same(DeviceKind::cpu, RECURRA_CPU) && same(DeviceKind::gpu, RECURRA_GPU));
static_assert(same(Precision::float32, RECURRA_PRECISION_FLOAT32) &&
              same(Precision::float16, RECURRA_PRECISION_FLOAT16) &&
              same(Precision::bfloat16, RECURRA_PRECISION_BFLOAT16) && same(Precision::int8, RECURRA_PRECISION_INT8));
static_assert(same(Activation::Kind::sigmoid, RECURRA_ACTIVATION_SIGMOID) &&
              same(Activation::Kind::softplus, RECURRA_ACTIVATION_SOFTPLUS));
static_assert(kAlignment == RECURRA_ALIGNMENT);

// The caller's array is read in place, since a copy would need an allocation.
template <class Ours, class Theirs>
std::span<const Ours> weights_of(const Theirs* weights, std::size_t count, const char* name) {
  static_assert(sizeof(Ours) == sizeof(Theirs) && offsetof(Ours, input) == offsetof(Theirs, input) &&
                offsetof(Ours, recurrent) == offsetof(Theirs, recurrent) &&
                offsetof(Ours, input_bias) == offsetof(Theirs, input_bias) &&
                offsetof(Ours, recurrent_bias) == offsetof(Theirs, recurrent_bias) &&
                offsetof(Ours, projection) == offsetof(Theirs, projection));
  return span_of(reinterpret_cast<const Ours*>(weights), count, name);
}

// A program built with a later header works, so long as it leaves the later fields zero. One built with an earlier
// header, whose struct had at least `first_size` bytes, gets zeros for the fields that it lacks.
template <class Struct>
Struct sized(const Struct* pointer, const char* name, std::size_t first_size = sizeof(Struct)) {
  constexpr std::size_t kLargestPlausible = 1024;
  const std::size_t size = required(pointer, name).struct_size;
  if (size < first_size || size > kLargestPlausible) {
    fail(ErrorKind::invalid_argument, name, "->struct_size is ", size, "; set it to the struct's size, ",
         sizeof(Struct));
  }
  const auto* const bytes = reinterpret_cast<const std::byte*>(pointer);
  const std::size_t known = std::min(size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + size, [](std::byte value) { return value != std::byte{0}; })) {
    fail(ErrorKind::unsupported, name, " sets fields that Recurra " RECURRA_VERSION " lacks; use a later library");
  }
  Struct whole = {};
  std::memcpy(&whole, pointer, known);
  return whole;
}

}  // namespace

Problem problem_of(const recurra_config* config, const recurra_batch* batch) {
  const recurra_config given = sized(config, "config", offsetof(recurra_config, multiprocessors));
  const Batch& shape = required(batch, "batch").batch;
  constexpr std::uint32_t kKnownFlags = RECURRA_TRAINING | RECURRA_NO_BIAS | RECURRA_ALLOW_TF32 | RECURRA_RESETS;
  if ((given.flags & ~kKnownFlags) != 0) {
    fail(ErrorKind::unsupported, "config->flags is ", given.flags, "; Recurra " RECURRA_VERSION " knows the bits of ",
         kKnownFlags);
  }
  check_range("the number of threads", given.threads, 0, kMaxThreads);
  check_range("the number of multiprocessors", given.multiprocessors, 0, kMaxRows);
  return {.cell = static_cast<CellKind>(given.cell),
          .type = static_cast<DataType>(given.type),
          .input = given.input_size,
          .hidden = given.hidden_size,
          .projection = given.projection_size,
          .layers = given.layers,
          .direction = static_cast<Direction>(given.direction),
          .bias = (given.flags & RECURRA_NO_BIAS) == 0,
          .dropout = given.dropout,
          .cell_clip = given.cell_clip == 0 ? std::numeric_limits<double>::infinity() : given.cell_clip,
          .batch_kind = shape.kind(),
          .steps = shape.steps(),
          .batch = shape.size(),
          .rows = shape.rows(),
          .resets = (given.flags & RECURRA_RESETS) != 0,
          .training = (given.flags & RECURRA_TRAINING) != 0,
          .tf32 = (given.flags & RECURRA_ALLOW_TF32) != 0,
          .device_kind = static_cast<DeviceKind>(given.device),
          .device_index = given.device_index,
          .multiprocessors = static_cast<int>(given.multiprocessors),
          .threads = std::max(static_cast<int>(given.threads), 1),
          .backend = given.backend != nullptr ? given.backend : "auto"};
}

std::span<const Weights> weights_of(const recurra_weights* weights, std::size_t count) {
  return weights_of<Weights>(weights, count, "weights");
}

std::pair<CellOptions, std::vector<const void*>> variant_of(const recurra_onnx_options* options) {
  const recurra_onnx_options given = sized(options, "options");
  CellOptions variant = {.peepholes = given.peephole_count > 0,
                         .reset_before = given.reset_before != 0,
                         .coupled = given.input_forget != 0};
  if (given.clip != 0) {
    variant.gate_clip = given.clip;
  }
  for (const auto [kind, alpha, beta] : span_of(given.activations, given.activation_count, "options->activations")) {
    variant.activations.push_back({static_cast<Activation::Kind>(kind), alpha, beta});
  }
  std::vector<const void*> peepholes;
  for (const float* each : span_of(given.peepholes, given.peephole_count, "options->peepholes")) {
    peepholes.push_back(&required(each, "one of options->peepholes"));
  }
  return {variant, peepholes};
}

Precision precision_of(std::int32_t precision) {
  check_range("the precision", precision, RECURRA_PRECISION_FLOAT32, RECURRA_PRECISION_INT8);
  return static_cast<Precision>(precision);
}

Inputs inputs_of(const recurra_inputs* inputs) {
  const recurra_inputs given = sized(inputs, "inputs");
  return {.batch = &required(given.batch, "inputs->batch").batch,
          .weights = weights_of<Weights>(given.weights, given.weight_count, "inputs->weights"),
          .x = given.x,
          .h0 = given.h0,
          .c0 = given.c0,
          .resets = given.resets,
          .dropout_key = given.dropout_key};
}

Outputs outputs_of(const recurra_outputs* outputs) {
  const recurra_outputs given = sized(outputs, "outputs");
  return {.y = given.y, .hn = given.hn, .cn = given.cn, .cell_states = given.cell_states, .reserve = given.reserve};
}

Gradients gradients_of(const recurra_gradients* gradients, const Outputs& outputs) {
  const recurra_gradients given = sized(gradients, "gradients");
  return {.y = outputs.y,
          .reserve = outputs.reserve,
          .dy = given.dy,
          .dhn = given.dhn,
          .dcn = given.dcn,
          .dcell_states = given.dcell_states,
          .dx = given.dx,
          .dh0 = given.dh0,
          .dc0 = given.dc0,
          .weights = weights_of<WeightGradients>(given.dweights, given.dweight_count, "gradients->dweights")};
}

}  // namespace recurra::api
