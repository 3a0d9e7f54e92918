#include "support/reference.hpp"

#include <cmath>

#include "support/differential.hpp"

namespace recurra::test {
namespace {

constexpr auto kDouble = DataType::float64;

// The loss whose gradient by each output is the one in `operands`.
double loss(Problem problem, const Batch& batch, const Operands& operands) {
  problem.training = false;
  const Results results = reference(problem, batch, operands);
  double sum = 0;
  const auto add = [&](const Values& output, const Values& gradient) {
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      sum += std::isnan(gradient[i]) ? 0 : output[i] * gradient[i];
    }
  };
  add(results.y, operands.dy);
  add(results.hn, operands.dhn);
  add(results.cn, operands.dcn);
  add(results.cell_states, operands.dcell_states);
  return sum;
}

void expect_finite_differences(const Problem& problem, const Batch& batch) {
  SCOPED_TRACE(describe(with_batch(problem, batch)));
  Operands operands = random_operands(problem, batch, {.resets = 0.25, .cell_states = true});
  const Results results = reference(problem, batch, operands);
  const auto check_tensor = [&](const char* name, Values& values, const Values& gradient) {
    constexpr double kStep = 1e-6;
    ASSERT_EQ(values.size(), gradient.size()) << name;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double original = std::exchange(values[i], values[i] + kStep);
      const double above = loss(problem, batch, operands);
      values[i] = original - kStep;
      const double below = loss(problem, batch, operands);
      values[i] = original;
      ASSERT_NEAR(gradient[i], (above - below) / (2 * kStep), 1e-7) << name << "[" << i << "]";
    }
  };
  check_tensor("x", operands.x, results.dx);
  check_tensor("h0", operands.h0, results.dh0);
  check_tensor("c0", operands.c0, results.dc0);
  for (std::size_t i = 0; i < operands.weights.size(); ++i) {
    for_each_weight(check_tensor, operands.weights[i], results.dweights[i]);
  }
}

TEST(Reference, GradientsMatchFiniteDifferences) {
  Problem problem{.type = kDouble, .input = 2, .hidden = 3, .layers = 2, .direction = Direction::both, .dropout = 0.3};
  problem.training = true;
  for (const CellKind cell : {CellKind::gru, CellKind::tanh, CellKind::relu, CellKind::lstm}) {
    problem.cell = cell;
    expect_finite_differences(problem, random_batch(BatchKind::padded, 4, 3));
  }
  problem.projection = 2;
  problem.cell_clip = 0.3;
  expect_finite_differences(problem, random_batch(BatchKind::packed, 4, 3));
}

// With unit weights and positive inputs, a ReLU cell is a running sum.
Results running_sums(const std::vector<std::uint8_t>& resets) {
  Operands operands;
  operands.weights.assign(2, {.input = {1}, .recurrent = {1}});
  operands.x = {1, 2, 4, 8, std::nan("")};
  operands.h0 = {100, 200};
  operands.resets = resets;
  const std::vector<Index> lengths = {4};
  return reference({.cell = CellKind::relu, .input = 1, .hidden = 1, .direction = Direction::both, .bias = false},
                   Batch::padded(5, lengths), operands);
}

TEST(Reference, AResetCutsBothDirectionsAtTheSamePlace) {
  const Results results = running_sums({0, 0, 1, 0, 1});
  EXPECT_EQ(results.y, (Values{101, 3, 103, 2, 4, 212, 12, 208, 0, 0}));
  EXPECT_EQ(results.hn, (Values{12, 3}));
}

TEST(Reference, AResetAtTheFirstStepDiscardsOnlyTheForwardInitialState) {
  EXPECT_EQ(running_sums({1, 0, 0, 0, 0}).hn, (Values{15, 215}));
}

TEST(Buffer, EverySixteenBitNumberSurvivesARoundTrip) {
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    const Buffer all(Index{2} << 16);
    auto* const patterns = static_cast<std::uint16_t*>(all.data());
    for (int bits = 0; bits < 1 << 16; ++bits) {
      patterns[bits] = bits;
    }
    const Values values = all.read(type);
    const Buffer again(type, values);
    for (int bits = 0; bits < 1 << 16; ++bits) {
      ASSERT_TRUE(std::isnan(values[bits]) || static_cast<std::uint16_t*>(again.data())[bits] == bits) << bits;
    }
    EXPECT_EQ(values[type == DataType::float16 ? 0xC100 : 0xC020], -2.5);
    EXPECT_TRUE(std::isnan(values.back()));
  }
}

TEST(Buffer, NoticesAWriteOnEitherSide) {
  for (const Index offset : {-1, 10}) {
    const Buffer buffer(10);
    ASSERT_TRUE(buffer.guards_intact());
    static_cast<char*>(buffer.data())[offset] = 0;
    EXPECT_FALSE(buffer.guards_intact());
  }
}

TEST(Judge, RefusesAnyResultThatIsSlightlyWrongOrNotANumber) {
  const Problem problem{.input = 3, .hidden = 4, .projection = 2, .training = true};
  const Batch batch = random_batch(BatchKind::padded, 5, 3);
  const Operands operands = random_operands(problem, batch, {.cell_states = true});
  Results results = reference(problem, batch, operands);
  ASSERT_TRUE(judge(problem, batch, operands, results).passes());
  const auto spoil = [&](const std::string& name, Pass /*pass*/, Values& values) {
    double& middle = values[values.size() / 2];
    for (const double change : {1e-4, std::nan("")}) {
      const double original = std::exchange(middle, middle + change);
      EXPECT_FALSE(judge(problem, batch, operands, results).passes()) << name;
      middle = original;
    }
  };
  for_each_result(spoil, results);
  results.y[0] = 1e-30;
  EXPECT_FALSE(judge(problem, batch, operands, results).passes()) << "padding must be exactly zero";
}

}  // namespace
}  // namespace recurra::test
