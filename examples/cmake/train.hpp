// One step of gradient descent on an LSTM, with the loss sum(y * y) / 2. A Device supplies the memory and the stream.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <recurra/recurra.hpp>
#include <vector>

using Floats = std::vector<float>;

inline double sum_of_squares(const Floats& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

// Returns whether the loss fell by what its gradient foretold.
template <class Device>
bool train_one_step(Device& device) {
  constexpr size_t kSteps = 20, kBatch = 8, kInput = 16, kHidden = 64, kGates = 4 * kHidden;

  recurra::Config config;
  config.cell = RECURRA_LSTM;
  config.input_size = kInput;
  config.hidden_size = kHidden;
  config.layers = 1;
  config.flags = RECURRA_TRAINING | RECURRA_ALLOW_TF32;
  config.device = Device::kKind;
  const auto batch = recurra::Batch::dense(kSteps, kBatch);
  const recurra::Plan plan(config, batch);
  std::printf("%s", plan.explain().data());

  // All the weights in one array, and their gradients in another. They could as well lie apart.
  constexpr std::array<size_t, 5> kAt = {0, kGates * kInput, kGates * (kInput + kHidden),
                                         kGates * (kInput + kHidden + 1), kGates * (kInput + kHidden + 2)};
  Floats x(kSteps * kBatch * kInput), y(kSteps * kBatch * kHidden), w(kAt.back()), dw(kAt.back());
  std::mt19937 random(0);
  for (float& value : x) value = std::normal_distribution<float>()(random);
  for (float& value : w) value = std::uniform_real_distribution<float>(-0.125F, 0.125F)(random);

  const auto room_for = [&](const Floats& values) {
    return static_cast<float*>(device.allocate(values.size() * sizeof(float)));
  };
  float *const device_x = room_for(x), *const device_y = room_for(y);
  float *const device_w = room_for(w), *const device_dw = room_for(dw);
  const size_t workspace_bytes = std::max(plan.forward_workspace_bytes(), plan.backward_workspace_bytes());
  void* const workspace = device.allocate(workspace_bytes);

  const recurra_weights weights = {device_w, device_w + kAt[1], device_w + kAt[2], device_w + kAt[3], nullptr};
  recurra::Inputs inputs;
  inputs.batch = batch.get();
  inputs.weights = &weights;
  inputs.weight_count = 1;
  inputs.x = device_x;
  recurra::Outputs outputs;
  outputs.y = device_y;
  outputs.reserve_bytes = plan.reserve_bytes();
  outputs.reserve = device.allocate(outputs.reserve_bytes);

  const auto loss = [&] {
    device.write(device_w, w);
    plan.forward(inputs, outputs, workspace, workspace_bytes, device.stream());
    device.read(y, device_y);
    return sum_of_squares(y) / 2;
  };
  device.write(device_x, x);
  const double before = loss();

  const recurra_weight_gradients dweights = {device_dw, device_dw + kAt[1], device_dw + kAt[2], device_dw + kAt[3],
                                             nullptr};
  recurra::Gradients gradients;
  gradients.dy = device_y;  // this loss's gradient is y itself
  gradients.dweights = &dweights;
  gradients.dweight_count = 1;
  plan.backward(inputs, outputs, gradients, workspace, workspace_bytes, device.stream());
  device.read(dw, device_dw);

  const double foretold = 0.02 * before;
  const auto rate = static_cast<float>(foretold / sum_of_squares(dw));
  for (size_t i = 0; i < w.size(); ++i) w[i] -= rate * dw[i];
  const double after = loss();
  std::printf("loss %.3f, then %.3f; the gradient foretold %.3f\n", before, after, before - foretold);
  return std::abs(before - after - foretold) < 0.1 * foretold;
}
