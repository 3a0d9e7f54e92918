#include <gtest/gtest.h>

#include <set>

#include "backends/gpu/recurrence/portable/family.hpp"
#include "gpu/helpers.hpp"
#include "gpu/hip/devices.hpp"
#include "gpu/suite.hpp"

namespace recurra::gpu::portable {
namespace {

using enum CellKind;
using enum DataType;

constexpr std::array kPasses = {Pass::forward, Pass::backward};
constexpr std::array kArchitectures = {"gfx90a", "gfx942", "gfx1100"};

std::shared_ptr<const Candidate> best(const Problem& problem, const DeviceProperties& device,
                                      Pass pass = Pass::forward) {
  return gpu::best(problem, {device, {}}, pass);
}

// The expected places are those of AMD's Matrix Instruction Calculator. A lane's eight inputs go to two instructions,
// so each may take any sixteen of the 32, if both operands agree.
TEST(Fragments, InAWaveOf64LieAsMfmaTakesThem) {
  constexpr Fragment fragment = fragment_of(64);
  for (int i = 0; i < 16; ++i) {
    std::set<int> inputs;
    for (int k = 0; k < 32; ++k) {
      const int lane = i + 16 * (k % 16 / 4);
      EXPECT_EQ(fragment.row_of(lane), i);
      EXPECT_EQ(fragment.column_of(lane), i);
      EXPECT_EQ(fragment.first_input_of(lane), fragment.first_input_of(lane - i));
      inputs.insert(fragment.first_input_of(lane) + k / 16 * 4 + k % 4);
    }
    EXPECT_EQ(inputs.size(), 32);
    EXPECT_EQ(*inputs.rbegin(), 31);
    for (int j = 0; j < 16; ++j) {
      EXPECT_EQ(fragment.row_of_sum(j + 16 * (i / 4), i % 4), i);
      EXPECT_EQ(fragment.column_of(j + 16 * (i / 4)), j);
    }
  }
}

TEST(Fragments, InAWaveOf32LieAsWmmaTakesThem) {
  constexpr Fragment fragment = fragment_of(32);
  for (int i = 0; i < 16; ++i) {
    for (const int lane : {i, i + 16}) {
      EXPECT_EQ(fragment.row_of(lane), i);
      EXPECT_EQ(fragment.column_of(lane), i);
      EXPECT_EQ(fragment.first_input_of(lane), 0);
    }
    for (int j = 0; j < 16; ++j) EXPECT_EQ(fragment.row_of_sum(j + 16 * (i % 2), i / 2), i);
  }
}

TEST(Fragments, GiveEachSumToOneLane) {
  for (const Fragment fragment :
       {fragment_of(0), fragment_of(32), fragment_of(64), fragment_of(0, 8), fragment_of(32, 8)}) {
    std::multiset<int> places;
    for (int lane = 0; lane < fragment.lanes; ++lane) {
      for (int sum = 0; sum < fragment.sums(); ++sum)
        places.insert(fragment.row_of_sum(lane, sum) * fragment.columns + fragment.column_of_sum(lane, sum));
    }
    ASSERT_EQ(places.size(), Fragment::rows * fragment.columns);
    for (int place = 0; place < Fragment::rows * fragment.columns; ++place) EXPECT_EQ(places.count(place), 1);
  }
}

TEST(PortablePlanner, OffersOnlyWhatTheDeviceHoldsInWholeWavesThatCoverTheWeights) {
  for (const char* architecture : kArchitectures) {
    const DeviceProperties device = amd_device(architecture);
    for (Index hidden = 1; hidden < 1500; hidden += 37) {
      Problem problem = layer(hidden % 3 == 0 ? gru : lstm, hidden % 4 < 2 ? float32 : bfloat16, hidden, 300);
      problem.projection = problem.cell == lstm ? hidden % 2 * (hidden / 3) : 0;
      for (const Pass pass : kPasses) {
        const Planner planner(problem, {device, {}});
        for (const auto& choice : planner.candidates(pass, 0)) {
          if (choice->offer.strategy == Strategy::stepwise) continue;
          const Tiling tiling = tiling_of<TiledCandidate>(*choice);
          const LaunchShape shape = launch_shape(tiling, choice->task);
          ASSERT_EQ(shape.threads % 64, 0);
          ASSERT_LE(shape.shared_bytes, device.shared_bytes);
          ASSERT_EQ(choice->offer.strategy == Strategy::grid, shape.cooperative);
          ASSERT_TRUE(!shape.cooperative || Index{shape.blocks} * shape.planes <= device.multiprocessors);
          for (const ProductTiling& product : products_of(tiling, choice->task)) {
            ASSERT_LE(product.height_groups() * product.depth_groups(), tiling.groups());
            ASSERT_GE(product.height_groups() * product.group_height() * Fragment::rows, product.outputs());
            ASSERT_GE(product.depth_groups() * product.group_depth() * tiling.fragment().depth, product.inputs());
          }
        }
      }
    }
  }
}

TEST(PortablePlanner, KeepsTheWeightsOfEveryWidthUpTo512OnChipInFullFloat32Too) {
  for (const char* architecture : kArchitectures) {
    for (Index hidden = 1; hidden <= 512; ++hidden) {
      Problem problem = layer(lstm, std::array{float32, float16, bfloat16}.at(hidden % 3), hidden, 1 + hidden % 8);
      problem.tf32 = false;
      for (const Pass pass : kPasses)
        ASSERT_NE(best(problem, amd_device(architecture), pass)->offer.strategy, Strategy::stepwise)
            << architecture << ' ' << hidden;
    }
  }
}

TEST(PortablePlanner, UsesMatrixUnitsOnlyWhereTheyAreKnownAndExact) {
  const auto lanes = [](const char* architecture, DataType type) {
    return tiling_of<TiledCandidate>(*best(layer(lstm, type, 64, 8), amd_device(architecture))).matrix_lanes;
  };
  EXPECT_EQ(lanes("gfx942", float16), 64);
  EXPECT_EQ(lanes("gfx942", float32), 0);
  EXPECT_EQ(lanes("gfx90a:sramecc+:xnack-", bfloat16), 64);
  EXPECT_EQ(lanes("gfx90a", float16), 0);
  EXPECT_EQ(lanes("gfx1100", bfloat16), 32);
  for (const char* other : {"gfx906", "gfx908", "gfx1030", "gfx1170", "gfx1201"}) EXPECT_EQ(lanes(other, float16), 0);
  EXPECT_EQ(hip::with_architecture(amd_device("gfx1100"), 64).portable.matrix_lanes, 0);
}

TEST(PortablePlanner, FitsNoLessIn16BitsThanInFloat32) {
  for (const char* architecture : kArchitectures) {
    for (Index hidden = 1; hidden < 900; hidden += 4) {
      const auto count = [&](DataType type) {
        return Planner(layer(lstm, type, hidden, 3), {amd_device(architecture), {}})
            .candidates(Pass::backward, 0)
            .size();
      };
      ASSERT_GE(count(bfloat16), count(float32)) << architecture << ' ' << hidden;
    }
  }
}

TEST(PortablePlanner, NeedsACooperativeLaunchForAGridAndHasNoClusters) {
  DeviceProperties device = amd_device("gfx1201");
  Problem problem = layer(lstm, float32, 384, 4);
  EXPECT_EQ(best(problem, device)->offer.strategy, Strategy::grid);
  device.cooperates = false;
  EXPECT_EQ(best(problem, device)->offer.strategy, Strategy::stepwise);
  problem.backend = "cluster";
  EXPECT_PRED2(contains, error_of([&] { best(problem, device); }), "'cluster' cannot run");
}

}  // namespace
}  // namespace recurra::gpu::portable
