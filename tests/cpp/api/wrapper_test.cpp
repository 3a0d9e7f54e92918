#include <gtest/gtest.h>

#include <array>
#include <string>
#include <thread>

#include "recurra/recurra.hpp"

namespace {

recurra::Config one_relu_unit() {
  recurra::Config config;
  config.cell = RECURRA_RNN_RELU;
  config.flags = RECURRA_NO_BIAS | RECURRA_TRAINING;
  config.input_size = config.hidden_size = config.layers = 1;
  return config;
}

// With unit weights and positive inputs, a ReLU cell is a running sum.
TEST(CppWrapper, RunsBothPassesOfAPlanThatWasMoved) {
  const recurra::Batch batch = recurra::Batch::packed(std::array<int64_t, 2>{2, 1}, 3);
  recurra::Plan original(one_relu_unit(), batch);
  const recurra::Plan plan = std::move(original);
  EXPECT_TRUE(plan.explain().starts_with("layer 0 forward: "));

  struct alignas(RECURRA_ALIGNMENT) Region : std::array<std::byte, 1 << 20> {};
  const auto workspace = std::make_unique<Region>();
  const auto reserve = std::make_unique<Region>();
  const std::array<float, 3> ones = {1, 1, 1};
  const std::array<float, 3> x = {1, 2, 4};
  const recurra_weights weights = {ones.data(), ones.data(), nullptr, nullptr, nullptr};
  std::array<float, 3> y{};
  std::array<float, 3> dx{};

  recurra::Inputs inputs;
  inputs.batch = batch.get();
  inputs.weights = &weights;
  inputs.weight_count = 1;
  inputs.x = x.data();
  recurra::Outputs outputs;
  outputs.y = y.data();
  outputs.reserve = reserve.get();
  outputs.reserve_bytes = sizeof(Region);
  recurra::Gradients gradients;
  gradients.dy = ones.data();
  gradients.dx = dx.data();
  plan.forward(inputs, outputs, workspace.get(), sizeof(Region));
  plan.backward(inputs, outputs, gradients, workspace.get(), sizeof(Region));
  EXPECT_EQ(y, (std::array<float, 3>{1, 2, 5}));
  EXPECT_EQ(dx, (std::array<float, 3>{2, 1, 1}));
}

TEST(CppWrapper, ThrowsTheStatusAndTheCause) {
  try {
    recurra::Batch::padded(3, std::array<int64_t, 2>{1, 4});
    FAIL() << "nothing was thrown";
  } catch (const recurra::Error& error) {
    EXPECT_EQ(error.status(), RECURRA_INVALID_ARGUMENT);
    EXPECT_TRUE(std::string_view(error.what()).starts_with("lengths[1] is 4")) << error.what();
  }
}

TEST(CApi, EachThreadHasItsOwnLastError) {
  EXPECT_THROW(recurra::Batch::dense(0, 1), recurra::Error);
  const std::string mine = recurra_last_error();
  std::thread([] {
    EXPECT_STREQ(recurra_last_error(), "");
    EXPECT_THROW(recurra::Batch::padded_on_device(1, 1, nullptr), recurra::Error);
  }).join();
  EXPECT_EQ(recurra_last_error(), mine);
}

}  // namespace
