#include "api/through_c.hpp"

#include <cmath>
#include <cstring>
#include <memory>

#include "recurra/recurra.h"
#include "support/differential.hpp"

namespace recurra::test {
namespace {

void succeed(recurra_status status) {
  if (status != RECURRA_OK) {
    throw std::runtime_error(recurra_last_error());
  }
}

template <class Value>
const Value* upload(Device& device, std::span<const Value> values) {
  return static_cast<const Value*>(device.upload(values.data(), static_cast<Index>(values.size_bytes())));
}

auto make_batch(Device& device, const Problem& problem, const Batch& batch) {
  recurra_batch* made = nullptr;
  if (batch.kind() == BatchKind::dense) {
    succeed(recurra_batch_create_dense(batch.steps(), batch.size(), &made));
  } else if (batch.kind() == BatchKind::packed) {
    std::vector<Index> sizes(batch.steps());
    for (Index step = 0; step < batch.steps(); ++step) {
      sizes[step] = batch.offset(step + 1) - batch.offset(step);
    }
    succeed(recurra_batch_create_packed(batch.steps(), sizes.data(), batch.rows(), &made));
  } else if (problem.device_kind == DeviceKind::gpu) {
    succeed(recurra_batch_create_padded_on_device(batch.steps(), batch.size(), upload(device, batch.host_lengths()),
                                                  &made));
  } else {
    succeed(recurra_batch_create_padded(batch.steps(), batch.size(), batch.host_lengths().data(), &made));
  }
  return std::shared_ptr<recurra_batch>(made, recurra_batch_destroy);
}

auto make_plan(const Problem& problem, const recurra_batch* batch) {
  const int flags = RECURRA_TRAINING | RECURRA_RESETS | (problem.bias ? 0 : RECURRA_NO_BIAS) |
                    (problem.tf32 ? RECURRA_ALLOW_TF32 : 0);
  const recurra_config config{.struct_size = sizeof config,
                              .cell = static_cast<int>(problem.cell),
                              .type = static_cast<int>(problem.type),
                              .direction = static_cast<int>(problem.direction),
                              .flags = static_cast<std::uint32_t>(flags),
                              .input_size = problem.input,
                              .hidden_size = problem.hidden,
                              .projection_size = problem.projection,
                              .layers = problem.layers,
                              .dropout = problem.dropout,
                              .cell_clip = std::isfinite(problem.cell_clip) ? problem.cell_clip : 0,
                              .device = static_cast<int>(problem.device_kind),
                              .device_index = problem.device_index,
                              .threads = problem.threads,
                              .backend = problem.backend.c_str(),
                              .multiprocessors = problem.multiprocessors};
  recurra_plan* made = nullptr;
  succeed(recurra_plan_create(&config, batch, &made));
  return std::shared_ptr<recurra_plan>(made, recurra_plan_destroy);
}

// Trains one step, with results at `places`.
void train(Device& device, const Problem& problem, const Batch& batch, const Operands& operands,
           const ResultsOf<void*>& places) {
  const auto copy = [&](const Values& values) {
    return device.upload(Buffer(problem.type, values).data(), std::ssize(values) * size_of(problem.type));
  };
  const auto poisoned = [&](std::size_t size) {
    const auto bytes = static_cast<Index>(size);
    return device.upload(Buffer(bytes).data(), bytes);
  };
  std::vector<recurra_weights> weights(operands.weights.size());
  std::vector<recurra_weight_gradients> dweights(weights.size());
  const auto fill = [&](const char* /*name*/, const void*& weight, const Values& values, void*& gradient, void* place) {
    weight = copy(values);
    gradient = place;
  };
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for_each_weight(fill, weights[i], operands.weights[i], dweights[i], places.dweights[i]);
  }

  const auto layout = make_batch(device, problem, batch);
  const auto plan = make_plan(problem, layout.get());
  const recurra_inputs inputs{sizeof inputs,
                              layout.get(),
                              weights.data(),
                              weights.size(),
                              copy(operands.x),
                              copy(operands.h0),
                              copy(operands.c0),
                              upload(device, std::span(operands.resets)),
                              upload(device, std::span(&operands.dropout_key, 1))};
  const std::size_t reserve = recurra_plan_reserve_bytes(plan.get());
  const recurra_outputs outputs{sizeof outputs,     places.y,          places.hn, places.cn,
                                places.cell_states, poisoned(reserve), reserve};
  const recurra_gradients gradients{
      sizeof gradients, copy(operands.dy), copy(operands.dhn), copy(operands.dcn), copy(operands.dcell_states),
      places.dx,        places.dh0,        places.dc0,         dweights.data(),    dweights.size()};
  const std::size_t forward = recurra_plan_forward_workspace_bytes(plan.get());
  const std::size_t backward = recurra_plan_backward_workspace_bytes(plan.get());
  succeed(recurra_forward(plan.get(), &inputs, &outputs, poisoned(forward), forward, device.stream()));
  succeed(recurra_backward(plan.get(), &inputs, &outputs, &gradients, poisoned(backward), backward, device.stream()));
}

}  // namespace

void* Device::upload(const void* host, Index bytes) {
  return bytes == 0 ? nullptr : std::memcpy(buffers_.emplace_back(bytes).data(), host, bytes);
}

void Device::download(void* host, const void* memory, Index bytes) { std::memcpy(host, memory, bytes); }

testing::AssertionResult agrees_through_c(Device& device, const Problem& problem, const Batch& batch) {
  const Operands operands = random_operands(problem, batch, {.resets = 0.2, .cell_states = true});
  const ResultsOf<Index> sizes = result_sizes(with_batch(problem, batch));
  ResultsOf<void*> places{};
  places.dweights.resize(sizes.dweights.size());
  const auto make = [&](const auto& /*name*/, Pass /*pass*/, void*& place, Index elements) {
    const Index bytes = elements * size_of(problem.type);
    place = device.upload(Buffer(bytes).data(), bytes);
  };
  for_each_result(make, places, sizes);

  train(device, problem, batch, operands, places);

  Results results;
  results.dweights.resize(sizes.dweights.size());
  const auto read = [&](const auto& /*name*/, Pass /*pass*/, Values& values, const void* place, Index elements) {
    const Buffer buffer(elements * size_of(problem.type));
    if (elements > 0) {
      device.download(buffer.data(), place, elements * size_of(problem.type));
    }
    values = buffer.read(problem.type);
  };
  for_each_result(read, results, places, sizes);
  const Report report = judge(problem, batch, operands, results);
  return testing::AssertionResult(report.passes()) << text(describe(with_batch(problem, batch)), report);
}

std::vector<std::pair<Problem, Batch>> every_option(DeviceKind kind) {
  std::vector<std::pair<Problem, Batch>> cases = {
      {{.input = 5,
        .hidden = 12,
        .projection = 7,
        .layers = 2,
        .direction = Direction::both,
        .dropout = 0.3,
        .cell_clip = 0.6},
       random_batch(BatchKind::padded, 5, 3)},
      {{.cell = CellKind::gru, .input = 5, .hidden = 20, .direction = Direction::reverse, .tf32 = true},
       random_batch(BatchKind::padded, 5, 3)},
      {{.cell = CellKind::tanh, .type = DataType::bfloat16, .input = 5, .hidden = 20, .bias = false},
       random_batch(BatchKind::packed, 5, 3)},
      {{.cell = CellKind::relu, .type = DataType::float64, .input = 5, .hidden = 9, .threads = 2}, Batch::dense(5, 3)},
  };
  for (auto& [problem, batch] : cases) {
    problem.training = true;
    problem.device_kind = kind;
  }
  return cases;
}

}  // namespace recurra::test
