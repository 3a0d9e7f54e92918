#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "math/stock_cells.hpp"

namespace recurra::math {
namespace {

constexpr double kNoClip = std::numeric_limits<double>::infinity();

struct Exact {
  static double sigmoid(double z) { return 1 / (1 + std::exp(-z)); }
  static double tanh(double z) { return std::tanh(z); }
  static bool sign_bit(double value) { return std::signbit(value); }
};

template <class Cell>
struct Point {
  Gates<Cell, double> input{};
  Gates<Cell, double> recurrent{};
  State<Cell, double> previous{};
  State<Cell, double> gradient{};
  Parameters<double> parameters{kNoClip};

  static Point random(std::mt19937& engine) {
    Point point;
    const auto fill = [&](auto& values) {
      for (double& value : values.at) {
        value = std::uniform_real_distribution(-2.0, 2.0)(engine);
      }
    };
    fill(point.input);
    fill(point.recurrent);
    fill(point.previous);
    fill(point.gradient);
    return point;
  }

  [[nodiscard]] auto forward() const { return Cell::template forward<Exact>(input, recurrent, previous, parameters); }
  [[nodiscard]] auto backward() const {
    return Cell::template backward<Exact>(forward().saved, previous[0], gradient, parameters);
  }

  // Of the loss, by one of this point's own members.
  double slope(double& member) {
    constexpr double kStep = 1e-6;
    const double original = std::exchange(member, member + kStep);
    const auto above = forward().state;
    member = original - kStep;
    const auto below = forward().state;
    member = original;
    double sum = 0;
    for (int i = 0; i < Cell::states; ++i) {
      sum += gradient[i] * (above[i] - below[i]) / (2 * kStep);
    }
    return sum;
  }
};

template <class Cell>
class EveryCell : public testing::Test {};
using Cells = testing::Types<Lstm, Gru, Tanh, Relu>;
TYPED_TEST_SUITE(EveryCell, Cells);

TYPED_TEST(EveryCell, BackwardMatchesFiniteDifferences) {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 200; ++trial) {
    auto point = Point<TypeParam>::random(engine);
    point.parameters.clip = trial % 2 == 0 ? kNoClip : 0.7;
    const auto result = point.backward();
    for (int gate = 0; gate < TypeParam::gates; ++gate) {
      ASSERT_NEAR(result.input[gate], point.slope(point.input[gate]), 1e-8);
      ASSERT_NEAR(result.recurrent[gate], point.slope(point.recurrent[gate]), 1e-8);
    }
    for (int state = 0; state < TypeParam::states; ++state) {
      ASSERT_NEAR(result.previous[state], point.slope(point.previous[state]), 1e-8);
    }
  }
}

TYPED_TEST(EveryCell, SummedGatesMayBeAddedEarly) {
  std::mt19937 engine(2);
  const auto apart = Point<TypeParam>::random(engine);
  auto early = apart;
  for (int gate = 0; gate < TypeParam::summed; ++gate) {
    early.input[gate] += std::exchange(early.recurrent[gate], 0);
    EXPECT_EQ(apart.backward().input[gate], apart.backward().recurrent[gate]);
  }
  EXPECT_EQ(early.forward().state[0], apart.forward().state[0]);
}

TYPED_TEST(EveryCell, NanInAnyGateReachesTheOutput) {
  for (int gate = 0; gate < TypeParam::gates; ++gate) {
    Point<TypeParam> point;
    point.parameters.clip = 1;
    point.input[gate] = std::nan("");
    EXPECT_TRUE(std::isnan(point.forward().state[0])) << "gate " << gate;
  }
}

TEST(Lstm, ClipsTheCellStateOnBothSides) {
  for (const double sign : {-1, 1}) {
    const Point<Lstm> point{.previous = {0, 10 * sign}, .parameters = {0.5}};
    EXPECT_EQ(point.forward().state[1], 0.5 * sign);
  }
}

TEST(Lstm, AnInfiniteCellStateLeavesTheOutputFinite) {
  const auto state = Point<Lstm>{.previous = {0, kNoClip}}.forward().state;
  EXPECT_EQ(state[0], 0.5);
  EXPECT_EQ(state[1], kNoClip);
}

TEST(Gate, UnfoldsToWhatWasFoldedEvenWhenSaturated) {
  for (const double value : {0.0, 0.25, 0.5, 0.75, 1 - 0x1p-40, 1.0}) {
    const auto gate = Gate<double>::unfold<Exact>(Gate<double>::fold(value));
    EXPECT_EQ(gate.value, value);
    EXPECT_EQ(gate.complement, 1 - value);
  }
}

}  // namespace
}  // namespace recurra::math
