#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/instruction_sets.hpp"
#include "support/host_call.hpp"

namespace recurra::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class CpuAccuracy : public OnEachInstructionSet {
 protected:
  static Results run(const Problem& problem, const Batch& batch, const Operands& operands) {
    const Plan plan(with_batch(trained(problem), batch));
    HostCall call(plan, batch, operands);
    EXPECT_TRUE(call.run().empty());
    return call.results();
  }

  // One step of one unit on each of `x`, from a cell state of one.
  static Results step(CellKind cell, DataType type, const Values& input_weights, const Values& x) {
    Operands operands;
    operands.weights.push_back({.input = input_weights, .recurrent = Values(input_weights.size(), 0)});
    operands.x = x;
    operands.c0.assign(cell == CellKind::lstm ? x.size() : 0, 1);
    return run({.cell = cell, .type = type, .input = 1, .hidden = 1, .bias = false}, Batch::dense(1, std::ssize(x)),
               operands);
  }

  // With no candidate, an LSTM's new cell state is its forget gate.
  static Values sigmoid(DataType type, const Values& x) { return step(CellKind::lstm, type, {1, 1, 0, 1}, x).cn; }
  static Values tanh(DataType type, const Values& x) { return step(CellKind::tanh, type, {1}, x).y; }
};
INSTANTIATE_TEST_SUITE_P(, CpuAccuracy, CpuAccuracy::all(), CpuAccuracy::name);

TEST_P(CpuAccuracy, GatesKeepTheirRelativeAccuracyNearZeroAndInTheTails) {
  for (const DataType type : {DataType::float32, DataType::float64}) {
    Values x;
    for (double size = type == DataType::float32 ? 86 : 700; size > 1e-30; size /= size > 0.01 ? 1.001 : 1.5) {
      x.insert(x.end(), {round_to(type, size), round_to(type, -size)});
    }
    const Values sigmoids = sigmoid(type, x);
    const Values tanhs = tanh(type, x);
    const double bound = std::ldexp(5, -significant_bits(type));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const long double exact = x[i];
      ASSERT_LE(std::abs(sigmoids[i] * (1 + std::exp(-exact)) - 1), bound) << "sigmoid of " << x[i];
      ASSERT_LE(std::abs(tanhs[i] / std::tanh(exact) - 1), bound) << "tanh of " << x[i];
    }
  }
}

TEST_P(CpuAccuracy, GatesSaturateExactlyAndKeepNan) {
  for (const DataType type : {DataType::float32, DataType::float64}) {
    EXPECT_EQ(sigmoid(type, {-3e38, -1000, 0, 1000, 3e38}), (Values{0, 0, 0.5, 1, 1}));
    EXPECT_EQ(tanh(type, {-kInfinity, -3e38, 0, 3e38, kInfinity}), (Values{-1, -1, 0, 1, 1}));
    EXPECT_TRUE(std::isnan(sigmoid(type, {kNan})[0]));
    EXPECT_TRUE(std::isnan(tanh(type, {kNan})[0]));
  }
}

TEST_P(CpuAccuracy, SixteenBitValuesAreReadExactlyAndRoundedToNearestEven) {
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    // Every positive value; for bfloat16, whose subnormals are those of float32, every one that stays normal below.
    Values x;
    const int bits = significant_bits(type);
    const bool half = type == DataType::float16;
    for (double value = half ? 0x1p-24 : 0x1p-124; std::isfinite(round_to(type, value));
         value += std::max(half ? 0x1p-24 : 0, std::ldexp(1, std::ilogb(value) + 1 - bits))) {
      x.push_back(value);
    }
    x.push_back(kInfinity);
    for (const double weight : {1.0, 1.5, 0.375, 1.0078125}) {
      const Values y = step(CellKind::relu, type, {weight}, x).y;
      for (std::size_t i = 0; i < x.size(); ++i) {
        ASSERT_EQ(y[i], round_to(type, weight * x[i])) << name_of(type) << ": " << weight << " x " << x[i];
      }
    }
    EXPECT_TRUE(std::isnan(step(CellKind::relu, type, {1}, {kNan}).y[0]));
  }
}

TEST_P(CpuAccuracy, LongMemoryMeetsTheErrorRule) {
  for (const DataType type : kTypes) {
    const Problem problem = trained({.type = type, .input = 4, .hidden = 17});
    const Batch batch = Batch::dense(2000, 2);
    Operands operands = random_operands(problem, batch, {.initial_state = false});
    Values& bias = operands.weights[0].input_bias;
    std::fill_n(bias.begin(), problem.hidden, -9);
    std::fill_n(bias.begin() + problem.hidden, problem.hidden, 9);
    const Report report = compare(problem, batch, operands);
    EXPECT_TRUE(report.passes()) << name_of(type) << report;
  }
}

// Equal terms are the hard case: their rounding errors do not cancel.
TEST_P(CpuAccuracy, GradientsSummedOverManyEqualRowsStayUnderTheFloor) {
  const Problem problem = trained({.cell = CellKind::tanh, .input = 7, .hidden = 7});
  const Batch batch = Batch::dense(1000, 300);
  Operands operands = random_operands(problem, batch);
  for (std::size_t i = 7; i < operands.x.size(); ++i) {
    operands.x[i] = operands.x[i % 7];
    operands.dy[i] = operands.dy[i % 7];
  }
  for (const TensorError& each : compare(problem, batch, operands).errors) {
    EXPECT_LE(each.error, error_floor(problem)) << each.name;
  }
}

TEST_P(CpuAccuracy, NanStaysInItsOwnSegmentOfItsOwnSequence) {
  constexpr Index kSteps = 9;
  constexpr Index kBatch = 3;
  for (const CellKind cell : kCells) {
    Problem problem = {.cell = cell, .input = 1, .hidden = 5, .layers = 2, .direction = Direction::both};
    problem.resets = true;
    const Batch batch = Batch::dense(kSteps, kBatch);
    Operands operands = random_operands(problem, batch);
    operands.resets.assign(batch.rows(), 0);
    operands.resets[3 * kBatch + 1] = operands.resets[6 * kBatch + 1] = 1;
    const Results clean = run(problem, batch, operands);
    operands.x[4 * kBatch + 1] = operands.dy[(4 * kBatch + 1) * problem.output_width()] = kNan;
    const Results results = run(problem, batch, operands);

    for (Index row = 0; row < batch.rows(); ++row) {
      const bool poisoned = row % kBatch == 1 && row / kBatch >= 3 && row / kBatch < 6;
      for (Index i = row * problem.output_width(); i < (row + 1) * problem.output_width(); ++i) {
        EXPECT_TRUE(poisoned ? std::isnan(results.y[i]) : results.y[i] == clean.y[i])
            << name_of(cell) << " row " << row;
      }
      EXPECT_TRUE(poisoned || results.dx[row] == clean.dx[row]) << name_of(cell) << " row " << row;
    }
    EXPECT_EQ(results.hn, clean.hn);
    EXPECT_EQ(results.dh0, clean.dh0);
  }
}

// The lanes that pad a vector multiply it by zero, which gives NaN.
TEST_P(CpuAccuracy, AnInfiniteInputSpoilsOnlyTheInputWeightsGradient) {
  for (const CellKind cell : {CellKind::lstm, CellKind::gru, CellKind::tanh}) {
    const Problem problem = {.cell = cell, .input = 3, .hidden = 5};
    const Batch batch = Batch::dense(9, 3);
    Operands operands = random_operands(problem, batch);
    operands.x[31] = kInfinity;
    const Results results = run(problem, batch, operands);
    for_each_result(
        [&](const std::string& name, Pass, const Values& values) {
          const bool finite = std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
          EXPECT_EQ(finite, name != "dweights[0].input") << name_of(cell) << " " << name;
        },
        results);
  }
}

}  // namespace
}  // namespace recurra::test
