#include "stack/plan.hpp"

#include <thread>

#include "stack/scripted_gpu.hpp"
#include "support/differential.hpp"
#include "support/host_call.hpp"
#include "support/refusal.hpp"

namespace recurra::test {
namespace {

constexpr Options kEverything{.resets = 0.2, .cell_states = true, .misaligned = true};

Problem stack_of(Index layers, bool training, double dropout = 0, DeviceKind device = DeviceKind::cpu) {
  return {.type = DataType::float64,
          .input = 3,
          .hidden = 5,
          .projection = 2,
          .layers = layers,
          .direction = Direction::both,
          .dropout = dropout,
          .training = training,
          .device_kind = device};
}

Results run(const Plan& plan, const Batch& batch, const Operands& operands) {
  HostCall call(plan, batch, operands);
  EXPECT_TRUE(call.run().empty());
  return call.results();
}

TEST(Plan, StacksOfEveryDepthAgreeWithTheReference) {
  for (Index layers = 1; layers <= 5; ++layers) {
    for (const bool training : {false, true}) {
      for (const double dropout : {0.0, 0.4}) {
        for (const BatchKind kind : {BatchKind::dense, BatchKind::packed, BatchKind::padded}) {
          EXPECT_TRUE(agrees(stack_of(layers, training, dropout), random_batch(kind, 4, 3), kEverything));
        }
      }
    }
  }
}

TEST(Plan, EveryCellTypeAndDirectionStacksWithDropout) {
  for (const CellKind cell : {CellKind::lstm, CellKind::gru, CellKind::tanh, CellKind::relu}) {
    for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
      for (const Direction direction : {Direction::forward, Direction::reverse, Direction::both}) {
        EXPECT_TRUE(agrees({.cell = cell,
                            .type = type,
                            .input = 6,
                            .hidden = 9,
                            .layers = 3,
                            .direction = direction,
                            .dropout = 0.25,
                            .training = true},
                           random_batch(BatchKind::padded, 5, 4), kEverything));
      }
    }
  }
}

TEST(Plan, AStageMayTakeAnyNumberOfLayers) {
  for (const Index layers_a_stage : {1, 2, 3, 5}) {
    for (const bool training : {false, true}) {
      script_gpu(layers_a_stage);
      EXPECT_TRUE(agrees(stack_of(5, training, 0, DeviceKind::gpu), Batch::dense(4, 3), kEverything));
    }
  }
}

TEST(Plan, OffersAllRemainingLayersUnlessItDrops) {
  Script& script = script_gpu(2);
  const Plan whole(with_batch(stack_of(5, false, 0, DeviceKind::gpu), Batch::dense(4, 3)));
  EXPECT_EQ(std::exchange(script.offers, {}), (std::vector<Index>{5, 3, 1}));
  const Plan dropping(with_batch(stack_of(3, false, 0.5, DeviceKind::gpu), Batch::dense(4, 3)));
  EXPECT_EQ(script.offers, (std::vector<Index>{1, 1, 1}));
}

TEST(Plan, EachOptionalOperandMayBeAbsent) {
  const Batch batch = Batch::dense(4, 3);
  for (const auto option :
       {&Options::initial_state, &Options::final_state, &Options::output_gradient, &Options::input_gradients}) {
    Options options;
    options.*option = false;
    EXPECT_TRUE(agrees(stack_of(3, true, 0.3), batch, options));
  }
  EXPECT_TRUE(agrees(stack_of(3, true), batch, {.weight_gradients = {.input = true, .recurrent_bias = true}}));
  EXPECT_TRUE(agrees(stack_of(3, true), batch, {.weight_gradients = {.recurrent = true, .projection = true}}));
}

TEST(Plan, TheListOfWeightGradientsMayBeEmpty) {
  const Batch batch = Batch::dense(4, 3);
  const Plan plan(with_batch(stack_of(2, true), batch));
  const Operands operands = random_operands(plan.problem(), batch);
  HostCall call(plan, batch, operands);
  call.gradients.weights = {};
  EXPECT_TRUE(call.run().empty());
  EXPECT_EQ(call.results().dx, run(plan, batch, operands).dx);
}

TEST(Plan, DropoutOfOneIsFinite) { EXPECT_TRUE(agrees(stack_of(2, true, 1), Batch::dense(4, 3))); }

TEST(Plan, TheKeyAloneDecidesTheDropoutMask) {
  const Batch batch = Batch::dense(4, 3);
  const Plan plan(with_batch(stack_of(2, false, 0.5), batch));
  Operands operands = random_operands(plan.problem(), batch);
  const Values first = run(plan, batch, operands).y;
  EXPECT_EQ(run(plan, batch, operands).y, first);
  ++operands.dropout_key;
  EXPECT_NE(run(plan, batch, operands).y, first);
}

TEST(Plan, BiasesAndStateDriveAnInputOfWidthZero) {
  Problem problem = stack_of(2, true);
  problem.input = 0;
  EXPECT_TRUE(agrees(problem, Batch::dense(4, 3)));
}

TEST(Plan, AnEmptyBatchGivesZeroWeightGradientsAndPlansNoStage) {
  const Script& script = script_gpu(1);
  for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::gpu}) {
    EXPECT_TRUE(agrees(stack_of(2, true, 0.5, device), Batch::dense(4, 0)));
    EXPECT_TRUE(agrees(stack_of(2, true, 0, device), Batch::padded(4, {})));
  }
  EXPECT_TRUE(script.offers.empty());
  EXPECT_EQ(Plan(with_batch(stack_of(2, false), Batch::dense(4, 0))).explain().at(1).kernel, "none");
}

TEST(Plan, KeepsNoMoreLayerOutputsThanItMust) {
  const Batch batch = Batch::dense(1024, 16);
  const Index output = batch.rows() * stack_of(1, false).output_width() * size_of(DataType::float64);
  for (const double dropout : {0.0, 0.5}) {
    const Script& script = script_gpu(1);
    const Plan inference(with_batch(stack_of(6, false, dropout, DeviceKind::gpu), batch));
    EXPECT_EQ(inference.reserve_bytes(), 0);
    EXPECT_EQ((inference.workspace_bytes(Pass::forward) - script.scratch_bytes) / output, 1);
    const Plan training(with_batch(stack_of(6, true, dropout, DeviceKind::gpu), batch));
    EXPECT_EQ(training.reserve_bytes() - script.reserve_bytes, 5 * output);
  }
}

TEST(Plan, SizesPastFourGibibytesAreNotTruncated) {
  const Plan plan(with_batch({.input = 8, .hidden = 64, .layers = 2, .training = true}, Batch::dense(70'000, 1000)));
  EXPECT_GT(plan.reserve_bytes(), Index{70'000} * 1000 * 64 * 4);
}

TEST(Plan, RunsOnTheCallersStreamAndLeavesTheDeviceEvenAfterAFailure) {
  Script& script = script_gpu(1);
  const Batch batch = Batch::dense(4, 3);
  const Plan plan(with_batch(stack_of(2, true, 0.5, DeviceKind::gpu), batch));
  HostCall call(plan, batch, random_operands(plan.problem(), batch));
  call.forward_place.stream = call.backward_place.stream = &script;
  EXPECT_TRUE(call.run().empty());
  EXPECT_EQ(script.streams, std::set<void*>{&script});
  script.failing = true;
  EXPECT_TRUE(refuses([&] { std::ignore = call.run(); }, "launch failed", ErrorKind::device));
  EXPECT_EQ(script.entries, 3);
  EXPECT_EQ(script.exits, 3);
}

TEST(Plan, ThreadsThatShareItGetTheSerialResults) {
  const Batch batch = random_batch(BatchKind::packed, 20, 5);
  const Plan plan(with_batch(stack_of(3, true, 0.3), batch));
  const auto work = [&](std::size_t seed) {
    return run(plan, batch, random_operands(plan.problem(), batch, {.seed = seed})).dx;
  };
  std::vector<Values> results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] { results[i] = work(i); });
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    EXPECT_EQ(results[i], work(i));
  }
}

TEST(Plan, ExplainsEachLayerAndPassByItsStage) {
  script_gpu(2);
  std::string lines;
  for (const auto& choice : Plan(with_batch(stack_of(3, true, 0, DeviceKind::gpu), Batch::dense(4, 3))).explain()) {
    lines += text(choice.layer, choice.pass == Pass::forward ? "f " : "b ", choice.reason, "; ");
  }
  EXPECT_EQ(lines, "0f 2 at once; 0b 2 at once; 1f 2 at once; 1b 2 at once; 2f 1 at once; 2b 1 at once; ");
  EXPECT_EQ(Plan(with_batch(stack_of(3, false), Batch::dense(4, 3))).explain().size(), 3);
}

TEST(Plan, AnUnknownOrForeignBackEndIsRefusedWithTheChoices) {
  Problem problem = with_batch(stack_of(1, false), Batch::dense(4, 3));
  problem.backend = "scripted";
  EXPECT_TRUE(refuses([&] { Plan{problem}; }, "choose one of auto, " + backend_names(DeviceKind::cpu).at(1)));
  problem.device_kind = DeviceKind::gpu;
  problem.backend = "fast";
  EXPECT_TRUE(refuses([&] { Plan{problem}; }, "\"fast\" does not run on a GPU; choose one of auto, scripted"));
}

}  // namespace
}  // namespace recurra::test
