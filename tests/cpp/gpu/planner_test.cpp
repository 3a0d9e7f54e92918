#include "backends/gpu/planner.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <regex>

#include "backends/gpu/compile_ahead.hpp"
#include "backends/gpu/recurrence/mma/family.hpp"
#include "backends/gpu/recurrence/mma/occupancy.hpp"
#include "backends/gpu/vendor/cuda/compiler.hpp"
#include "gpu/helpers.hpp"
#include "gpu/suite.hpp"

namespace recurra::gpu {
namespace {

using enum CellKind;
using enum DataType;

constexpr std::array kPasses = {Pass::forward, Pass::backward};

TEST(Planner, KeepsTheWeightsOfEveryWidthUpTo512OnChip) {
  const Hardware device = nvidia(90);
  for (Index hidden = 1; hidden <= 512; ++hidden) {
    for (const CellKind cell : {lstm, gru, tanh, relu}) {
      for (const DataType type : {float32, float16, bfloat16}) {
        const Problem problem = layer(cell, type, hidden, 1 + hidden * 7 % 32);
        for (const Pass pass : kPasses) {
          ASSERT_LE(best(problem, device, pass)->offer.strategy, Strategy::cluster)
              << name_of(cell) << ' ' << name_of(type) << ' ' << hidden;
        }
      }
    }
  }
}

TEST(Planner, KeepsTheWeightsOnChipInEveryPrecisionOnEveryCard) {
  for (const int capability : {60, 70, 75, 80, 89, 90, 120}) {
    const Hardware device = nvidia(capability);
    for (Index hidden = 1; hidden <= 256; hidden += 5) {
      for (const DataType type : {float32, float16, bfloat16, float64}) {
        Problem problem = layer(hidden % 2 == 0 ? gru : lstm, type, hidden, 1 + hidden % 4);
        problem.tf32 = false;
        for (const Pass pass : kPasses) {
          ASSERT_NE(best(problem, device, pass)->offer.strategy, Strategy::stepwise)
              << capability << ' ' << name_of(type) << ' ' << hidden;
        }
      }
    }
  }
}

TEST(Planner, PlansForAShareOfTheDeviceWithoutClusters) {
  Problem problem = layer(lstm, float16, 512, 64);
  problem.multiprocessors = 16;
  const Planner planner(problem, nvidia(90));
  int grids = 0;
  for (const auto& choice : planner.candidates(Pass::forward, 0)) {
    EXPECT_NE(choice->offer.strategy, Strategy::cluster);
    EXPECT_LE(choice->offer.team_blocks, 16);
    grids += choice->offer.strategy == Strategy::grid ? 1 : 0;
  }
  EXPECT_GT(grids, 0);

  problem = layer(lstm, float16, 256, 4);
  problem.direction = Direction::both;
  problem.multiprocessors = 1;
  EXPECT_EQ(best(problem, nvidia(90))->offer.strategy, Strategy::stepwise);
}

TEST(Planner, RunsASmallStackInOneLaunchInBothPasses) {
  Problem problem = layer(gru, float32, 24, 16);
  problem.layers = 3;
  for (const int capability : {60, 80, 90}) {
    for (const Pass pass : kPasses) EXPECT_EQ(best(problem, nvidia(capability), pass)->offer.layers, 3) << capability;
  }
  problem.dropout = 0.1;
  EXPECT_EQ(best(problem, nvidia(90))->offer.layers, 1);
}

TEST(Planner, NamesTheKernelsOfNearbyBatchSizesForCompilingAhead) {
  const Hardware device = nvidia(90);
  const auto with_batch = [](Index batch) {
    Problem problem = layer(lstm, float32, 320, batch);
    problem.direction = Direction::both;
    return problem;
  };
  const std::vector<KernelSource> ahead = kernels_around(with_batch(12), device);
  for (Index batch = 4; batch <= 100; ++batch) {
    for (const KernelSource& source : sources_of(Planner(with_batch(batch), device).stages()))
      EXPECT_EQ(std::ranges::count(ahead, source), 1) << batch << ' ' << source.type;
  }
}

TEST(Planner, TakesAGridWhereNoClusterHoldsTheWeights) {
  for (const Pass pass : kPasses) {
    for (Index hidden = 900; hidden <= 2560; hidden += 83) {
      EXPECT_EQ(best(layer(lstm, float32, hidden, 16), nvidia(90), pass)->offer.strategy, Strategy::grid) << hidden;
    }
    EXPECT_EQ(best(layer(lstm, float16, 512, 8), nvidia(80), pass)->offer.strategy, Strategy::grid);
  }
}

TEST(Planner, OffersOnlyWhatTheDeviceHolds) {
  for (const Hardware& device : {nvidia(80), nvidia(90), nvidia(120)}) {
    for (Index hidden = 5; hidden < 1500; hidden += 37) {
      Problem problem = layer(lstm, float32, hidden, 300);
      problem.projection = hidden % 2 * (hidden / 3);
      problem.tf32 = hidden % 3 > 0;
      problem.backend = "auto:family=mma";
      for (const Pass pass : kPasses) {
        const Planner planner(problem, device);
        for (const auto& choice : planner.candidates(pass, 0)) {
          const mma::Tiling tiling = tiling_of<mma::TiledCandidate>(*choice);
          const LaunchShape shape = launch_shape(tiling, choice->task);
          EXPECT_LE(shape.shared_bytes, device.properties.shared_bytes);
          EXPECT_GT(device.resident_clusters.at(shape.cluster), 0);
          EXPECT_EQ(choice->offer.strategy == Strategy::cluster, shape.cluster > 1);
          EXPECT_EQ(choice->offer.strategy == Strategy::grid, shape.cooperative);
          EXPECT_TRUE(!shape.cooperative || Index{shape.blocks} * shape.planes <= device.properties.multiprocessors);
          EXPECT_GE(tiling.blocks() * tiling.groups * mma::kLanes, hidden);
        }
      }
    }
  }
}

TEST(Planner, RunsAProjectionInsideTheKernelWhereItFits) {
  Problem problem = layer(lstm, float32, 512, 16);
  problem.projection = 128;
  for (const Pass pass : kPasses) EXPECT_EQ(best(problem, nvidia(90), pass)->offer.strategy, Strategy::cluster);
}

TEST(Planner, SaysWhyItGoesStepByStep) {
  const auto reason = [](const Problem& problem, const Hardware& device) {
    const Planner planner(problem, device);
    const auto choice = planner.stages().front().forward;
    EXPECT_EQ(choice->offer.strategy, Strategy::stepwise);
    return planner.explain(*choice);
  };
  EXPECT_TRUE(contains(reason(layer(gru, float64, 2048, 8), nvidia(90)), "do not fit"));
  EXPECT_TRUE(contains(reason(layer(lstm, float16, 8192, 8), nvidia(90)), "do not fit"));
  EXPECT_TRUE(contains(reason(layer(lstm, float16, 1024, 2048), nvidia(80)), "shortest"));
}

TEST(Planner, ObeysAForcedStrategyOrSaysWhyNot) {
  Problem problem = layer(lstm, float16, 128, 8);
  for (const std::string_view name : kStrategyNames) {
    problem.backend = name;
    EXPECT_EQ(name_of(best(problem, nvidia(90))->offer.strategy), name);
  }
  problem.backend = "cluster";
  EXPECT_TRUE(contains(error_of([&] { best(problem, nvidia(80)); }), "'cluster' cannot run"));
  problem.backend = "cluster:groups=2,sequences=16";
  EXPECT_EQ(tiling_of<mma::TiledCandidate>(*best(problem, nvidia(90))).sequences, 16);
  problem.backend = "cluster:groups=two";
  EXPECT_TRUE(contains(error_of([&] { best(problem, nvidia(90)); }), "'groups=two'"));
}

TEST(Planner, GivesALargerBatchLargerTiles) {
  const auto sequences = [](Index batch) {
    const std::string request = request_for(*best(layer(lstm, float16, 256, batch), nvidia(90)));
    return std::stoi(request.substr(request.find("sequences=") + 10));
  };
  EXPECT_EQ(sequences(1), 1);
  EXPECT_GE(sequences(512), 8);
}

TEST(Planner, MultipliesALargeBatchAsAGemmDoesOnlyOnHopper) {
  for (const Pass pass : kPasses) {
    for (const int capability : {80, 90, 120})
      EXPECT_EQ(best(layer(lstm, float16, 896, 700), nvidia(capability), pass)->family == "wide", capability == 90);
  }
}

TEST(Planner, MakesAWavefrontOnlyWhereLayersAreLongAndLeaveRoom) {
  const auto layers_at_once = [](Index hidden, Index batch, Index steps) {
    Problem problem = layer(lstm, float32, hidden, batch);
    problem.training = false;
    problem.layers = 3;
    problem.steps = steps;
    problem.backend = "auto:family=mma";
    return best(problem, nvidia(90))->offer.layers;
  };
  EXPECT_EQ(layers_at_once(256, 1, 5000), 3);
  EXPECT_EQ(layers_at_once(256, 1, 20), 1);
  EXPECT_EQ(layers_at_once(256, 1000, 5000), 1);
}

TEST(Planner, RunsLayersInOneLaunchOnlyIfAllTheirTeamsFit) {
  const auto layers_at_once = [](Index batch) {
    Problem problem = layer(lstm, float32, 256, batch);
    problem.training = false;
    problem.layers = 3;
    problem.backend = "cluster:family=interleaved";
    return best(problem, nvidia(90))->offer.layers;
  };
  EXPECT_EQ(layers_at_once(4), 3);
  EXPECT_EQ(layers_at_once(1000), 1);
}

TEST(Planner, GivesAWavefrontToWhoeverAsksForAWindow) {
  Problem problem = layer(lstm, float32, 45, 3);
  problem.training = false;
  problem.layers = 4;
  problem.backend = "auto:window=3";
  EXPECT_EQ(best(problem, nvidia(90))->offer.window_steps, 3);
}

// So that a change of plan shows in review. `make plans` accepts one.
TEST(Planner, PlansTheBenchmarksRowsOnAnH100AsTheTableHasIt) {
  std::string table;
  for (const char* file : {"suite.csv", "edges.csv"}) {
    for (const auto& [name, problem] : rows_of(file)) {
      const Planner planner(problem, nvidia(90));
      for (const Candidate* each : candidates_of(planner.stages())) {
        const char* pass = problem.training ? (each->task.is_forward() ? "forward" : "backward") : "inference";
        table += text(name, ' ', pass, " from ", each->task.input_width, ": ", request_for(*each), '\n');
      }
    }
  }
  if (std::getenv("RECURRA_ACCEPT_PLANS") != nullptr) std::ofstream(RECURRA_PLANS) << table;
  EXPECT_EQ(table, text(std::ifstream(RECURRA_PLANS).rdbuf()));
}

TEST(Planner, FindsEveryCandidateByItsRequest) {
  for (const Index hidden : {24, 200}) {
    Problem problem = layer(lstm, float16, hidden, 70);
    const Planner planner(problem, nvidia(90));
    for (const auto& candidate : planner.candidates(Pass::backward, 0)) {
      problem.backend = request_for(*candidate);
      const Planner narrowed(problem, nvidia(90));
      EXPECT_EQ(request_for(*narrowed.candidates(Pass::backward, 0).at(0)), problem.backend);
      EXPECT_LE(narrowed.candidates(Pass::backward, 0).size(), 2);
    }
  }
}

class SuiteKernels : public testing::TestWithParam<int> {};

TEST_P(SuiteKernels, CompileWithoutSpilling) {
  const Variable as_users_run_them("RECURRA_KERNEL_DEADLINE", nullptr);
  std::unique_ptr<Compiler> compiler;
  const std::string missing = error_of([&] { compiler = cuda::make_compiler(); });
  if (!compiler) GTEST_SKIP() << missing;

  const Hardware device = nvidia(GetParam());
  auto kernels = suite_kernels(device);
  for (const auto& [name, problem] : rows_of("edges.csv")) {
    const Planner planner(problem, device);
    for (const Candidate* candidate : candidates_of(planner.stages())) {
      if (candidate->family == "wide") kernels.insert(candidate->sources().front());
    }
  }
  ASSERT_GT(kernels.size(), 20);
  // Turing's producers copy through registers, and cannot take any from the other warps.
  // The wide family's widest tiles are worth a few words.
  for (const KernelSource& source : kernels) {
    const int allowed = GetParam() < 80 || source.type.starts_with("wide") ? 64 : 0;
    const std::string log = compiler->compile(source, device.properties.architecture).log;
    std::smatch stack;
    ASSERT_TRUE(std::regex_search(log, stack, std::regex(R"((\d+) bytes stack frame)"))) << log;
    EXPECT_LE(std::stoi(stack[1]), allowed) << source.type << '\n' << log;
    // With fewer, the consumer warps would wait for ever for those that the producers hand over.
    std::smatch tiling;
    if (std::regex_search(source.type, tiling, std::regex(R"(mma::Tiling\{(?:\d+, ){9}(\d+), \d+, \d+, [1-9])"))) {
      const int needed = mma::registers_at_launch(std::stoi(tiling[1]));
      EXPECT_TRUE(contains(log, text("Used ", needed, " registers").c_str())) << source.type << '\n' << log;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Planner, SuiteKernels, testing::Values(75, 80, 90, 120),
                         [](const auto& info) { return nvidia(info.param).properties.architecture; });

}  // namespace
}  // namespace recurra::gpu
