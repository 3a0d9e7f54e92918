#include <algorithm>
#include <cmath>

#include "support/host_call.hpp"
#include "support/refusal.hpp"

namespace recurra::test {
namespace {

using Mistake = std::function<void(HostCall&)>;

Problem lstm() { return {.input = 3, .hidden = 4, .layers = 2, .dropout = 0.5, .training = true}; }

// A refusal also leaves the results of its pass untouched.
testing::AssertionResult refuses_call(const Problem& problem, const Mistake& mistake, std::string_view words) {
  const Batch batch = Batch::padded(5, std::vector<Index>{5, 2});
  const Plan plan(with_batch(problem, batch));
  HostCall call(plan, batch, random_operands(problem, batch));
  mistake(call);
  const auto result = refuses([&] { std::ignore = call.run(); }, words);
  const Values dx = call.results().dx;
  EXPECT_TRUE(std::all_of(dx.begin(), dx.end(), [](double value) { return std::isnan(value); }));
  return result;
}

TEST(Operands, AMissingOneIsNamed) {
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.inputs.batch = nullptr; }, "batch is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.inputs.x = nullptr; }, "x is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.inputs.dropout_key = nullptr; }, "dropout_key is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.outputs.y = nullptr; }, "y is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.outputs.reserve = nullptr; }, "reserve is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.gradients.y = nullptr; }, "y is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.gradients.reserve = nullptr; }, "reserve is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.forward_place = {}; }, "workspace is null"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.backward_place = {}; }, "workspace is null"));
}

template <class Pointer>
void shift(Pointer& pointer, Index bytes) {
  pointer = advance(pointer, bytes);
}

TEST(Operands, AMisalignedOneIsNamed) {
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { shift(call.inputs.h0, 2); }, "h0 is at"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { shift(call.outputs.cn, 1); }, "cn is at"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { shift(call.gradients.dy, 2); }, "aligned to 4 bytes"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { shift(call.forward_place.workspace, 32); }, "aligned to 64 bytes"));
}

TEST(Operands, WeightsMustBeThoseOfThePlan) {
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.inputs.weights = call.inputs.weights.first(1); },
      "weights has 1 entries; it needs 2"));
  EXPECT_TRUE(refuses_call(
      lstm(), [](auto& call) { call.gradients.weights = call.gradients.weights.first(1); }, "dweights has 1"));

  std::vector<Weights> edited;
  const auto setting = [&](const void* Weights::*member, const void* value) {
    return [&, member, value](HostCall& call) {
      edited.assign(call.inputs.weights.begin(), call.inputs.weights.end());
      edited[1].*member = value;
      call.inputs.weights = edited;
    };
  };
  Problem unbiased = lstm();
  unbiased.bias = false;
  EXPECT_TRUE(refuses_call(lstm(), setting(&Weights::recurrent_bias, nullptr), "weights[1].recurrent_bias is null"));
  EXPECT_TRUE(refuses_call(lstm(), setting(&Weights::projection, &edited), "weights[1] has a projection"));
  EXPECT_TRUE(refuses_call(unbiased, setting(&Weights::input_bias, &edited), "weights[1] has a bias"));
}

TEST(Operands, TheBatchMustBeShapedAsPlanned) {
  for (const Batch& other :
       {Batch::dense(5, 2), random_batch(BatchKind::padded, 2, 5), random_batch(BatchKind::padded, 5, 3)}) {
    EXPECT_TRUE(refuses_call(
        lstm(), [&](auto& call) { call.inputs.batch = &other; }, "padded with 5, 2 and 10"));
  }
  const std::vector<Index> lengths = {5, 2};
  const Batch on_device = Batch::padded_on_device(5, 2, lengths.data());
  EXPECT_TRUE(refuses_call(
      lstm(), [&](auto& call) { call.inputs.batch = &on_device; }, "lengths are on a GPU"));
}

TEST(Operands, OnlyAnLstmTakesACellState) {
  Problem gru = lstm();
  gru.cell = CellKind::gru;
  EXPECT_TRUE(refuses_call(
      gru, [](auto& call) { call.inputs.c0 = call.inputs.h0; }, "c0 is given"));
  EXPECT_TRUE(refuses_call(
      gru, [](auto& call) { call.outputs.cell_states = call.outputs.y; }, "cell_states is given"));
  EXPECT_TRUE(refuses_call(
      gru, [](auto& call) { call.gradients.dc0 = call.gradients.dh0; }, "dc0 is given"));
}

TEST(Operands, BackwardNeedsAPlanForTraining) {
  const Plan plan(with_batch({.input = 3, .hidden = 4}, Batch::dense(5, 2)));
  EXPECT_TRUE(refuses([&] { plan.backward({}, {}, {}); }, "made for inference"));
}

}  // namespace
}  // namespace recurra::test
