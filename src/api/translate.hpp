// From the C structs to the engine's. Only what the engine cannot see is checked here: null and size tags.
#pragma once

#include "cell/stock.hpp"
#include "core/precision.hpp"
#include "core/tensors.hpp"
#include "recurra/recurra.h"

struct recurra_batch {
  recurra::Batch batch;
};

namespace recurra::api {

template <class Value>
Value& required(Value* pointer, const char* name) {
  if (pointer == nullptr) {
    fail(ErrorKind::invalid_argument, name, " is null");
  }
  return *pointer;
}

template <class Value>
std::span<const Value> span_of(const Value* values, std::size_t count, const char* name) {
  return count == 0 ? std::span<const Value>() : std::span(&required(values, name), count);
}

Problem problem_of(const recurra_config* config, const recurra_batch* batch);
std::span<const Weights> weights_of(const recurra_weights* weights, std::size_t count);
// With the peepholes.
std::pair<CellOptions, std::vector<const void*>> variant_of(const recurra_onnx_options* options);
Precision precision_of(std::int32_t precision);
Inputs inputs_of(const recurra_inputs* inputs);
Outputs outputs_of(const recurra_outputs* outputs);
Gradients gradients_of(const recurra_gradients* gradients, const Outputs& outputs);

}  // namespace recurra::api
