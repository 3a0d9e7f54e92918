// Products of narrow numbers: quantized models, and layers in bfloat16. Small matrices would be widened, so these are
// not.
#include <algorithm>
#include <cmath>
#include <random>

#include "cpu/instruction_sets.hpp"
#include "support/models.hpp"
#include "support/reference.hpp"

namespace recurra::test {
namespace {

constexpr std::initializer_list<Precision> kNarrow = {Precision::float16, Precision::bfloat16, Precision::int8};

class Narrow : public testing::TestWithParam<std::string> {
 protected:
  static Problem forced(Problem problem) {
    problem.oversubscribe = true;
    problem.backend = GetParam();
    return problem;
  }
  static Model quantized(const Problem& problem, const Operands& operands, Precision precision,
                         const CellOptions& variant = {}) {
    return model_of(forced(problem), operands, variant, operands.x, precision);
  }
};
INSTANTIATE_TEST_SUITE_P(, Narrow, testing::ValuesIn(narrow_backends()), [](auto info) {
  std::ranges::replace(info.param, ':', '_');
  return info.param;
});
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Narrow);

double distance(const Values& actual, const Values& expected) {
  double missed = 0, size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    missed += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(missed / size);
}

double bound_of(Precision precision) {
  return precision == Precision::float16 ? 1e-3 : (precision == Precision::bfloat16 ? 8e-3 : 1.5e-2);
}

TEST_P(Narrow, AQuantizedModelOfEveryCellIsNearTheReference) {
  for (const CellKind cell : kCells) {
    const Batch batch = random_batch(BatchKind::padded, 4, 7);
    const Problem problem = with_batch({.cell = cell,
                                        .input = cell == CellKind::gru ? 29 : 89,
                                        .hidden = 117,
                                        .projection = cell == CellKind::lstm ? 75 : 0,
                                        .layers = 2,
                                        .direction = Direction::both,
                                        .bias = cell != CellKind::tanh},
                                       batch);
    const Operands operands = random_operands(problem, batch);
    const Results expected = reference(problem, batch, operands);
    for (const Precision precision : kNarrow) {
      const Results results = run(quantized(problem, operands, precision), batch, operands, 3);
      EXPECT_LT(distance(results.y, expected.y), bound_of(precision)) << describe(problem);
      EXPECT_LT(distance(results.hn, expected.hn), bound_of(precision)) << describe(problem);
    }
  }
}

TEST_P(Narrow, OnnxVariantsStayNearTheirFloatModelsAndThreadsChangeNothing) {
  const Batch batch = Batch::dense(8, 2);
  for (const auto& [cell, variant] :
       {std::pair<CellKind, CellOptions>{CellKind::lstm, {.gate_clip = 1, .peepholes = true}},
        {CellKind::gru, {.reset_before = true}}}) {
    const Problem problem = {.cell = cell, .input = 77, .hidden = 283};
    const Operands operands = random_operands(problem, batch);
    const Values expected = run(quantized(problem, operands, Precision::float32, variant), batch, operands).y;
    for (const Precision precision : kNarrow) {
      const Model model = quantized(problem, operands, precision, variant);
      const Values y = run(model, batch, operands).y;
      EXPECT_LT(distance(y, expected), bound_of(precision)) << name_of(cell);
      EXPECT_TRUE(run(model, batch, operands, 5).y == y) << name_of(cell);
    }
  }
}

// Whole numbers that reach both ends of their ranges, where pairs of products overflow 16 bits.
TEST_P(Narrow, ProductsOfNumbersThatNeedNoRoundingAreExactInEveryShapeOfTile) {
  std::mt19937 random(1);
  const auto draw = [&](int low, int high) {
    return random() % 2 == 0 ? (random() % 2 == 0 ? low : high) : std::uniform_int_distribution(low, high)(random);
  };
  for (const auto& [rows, hidden] :
       {std::pair<Index, Index>{1, 150}, {2, 65}, {3, 97}, {5, 81}, {16, 112}, {23, 70}, {71, 99}}) {
    const Batch batch = Batch::dense(1, rows);
    const Problem problem = with_batch({.cell = CellKind::relu, .input = 131, .hidden = hidden, .bias = false}, batch);
    Operands operands = random_operands(problem, batch, {.initial_state = false});
    Values& weights = operands.weights[0].input;
    std::ranges::generate(weights, [&] { return draw(-128, 127); });
    std::ranges::generate(operands.x, [&] { return draw(0, 254); });
    const Values expected = reference(problem, batch, operands).y;
    for (const Precision precision : kNarrow) {
      EXPECT_TRUE(run(quantized(problem, operands, precision), batch, operands).y == expected)
          << rows << " rows in precision " << static_cast<int>(precision);
    }
  }
}

// The weights are exact in bfloat16, and so are the terms that reach the gates.
TEST_P(Narrow, GatesAfterRoundedProductsAreNearlyExactFromZeroToTheTails) {
  constexpr Index kHidden = 96;
  Values z = {0, 0x1p100, -0x1p100};
  for (double size = 64; size > 1e-9; size /= 1.05) {
    z.insert(z.end(), {round_to(DataType::bfloat16, size), -round_to(DataType::bfloat16, size)});
  }
  const Batch batch = Batch::dense(1, std::ssize(z));
  const auto gate = [&](CellKind cell) {
    const Index rows = counts_of(cell).gates * kHidden;
    Operands operands;
    operands.weights.push_back({.input = Values(rows, 0), .recurrent = Values(rows * kHidden, 0)});
    operands.weights[0].input[cell == CellKind::lstm ? kHidden : 0] = 1;  // an LSTM's first c is then its forget gate
    operands.x = z;
    operands.c0.assign(cell == CellKind::lstm ? z.size() * kHidden : 0, 1);
    const Problem problem = {.cell = cell, .input = 1, .hidden = kHidden, .bias = false};
    const Results results = run(quantized(problem, operands, Precision::bfloat16), batch, operands);
    return cell == CellKind::lstm ? results.cn : results.y;
  };
  const Values sigmoids = gate(CellKind::lstm), tanhs = gate(CellKind::tanh);
  for (std::size_t i = 0; i < z.size(); ++i) {
    const double sigmoid = 1 / (1 + std::exp(-z[i]));
    ASSERT_NEAR(sigmoids[i * kHidden], sigmoid, 4e-5 * std::min(sigmoid, 1 - sigmoid) + 2e-7 * sigmoid + 1e-37) << z[i];
    ASSERT_NEAR(tanhs[i * kHidden], std::tanh(z[i]), 4e-5 * std::abs(std::tanh(z[i]))) << z[i];
  }
}

TEST_P(Narrow, AStreamEqualsTheWholeSequenceBitForBit) {
  for (const auto& [cell, size] :
       {std::pair<CellKind, Index>{CellKind::lstm, 1}, {CellKind::gru, 3}, {CellKind::tanh, 19}}) {
    const Batch batch = Batch::dense(7, size);
    const Problem problem = {.cell = cell, .input = 101, .hidden = 99, .layers = 2};
    const Operands operands = random_operands(problem, batch, {.initial_state = false});
    for (const Precision precision : kNarrow) {
      const Model model = quantized(problem, operands, precision);
      const Floats x = floats(operands.x);
      Floats y(batch.rows() * problem.hidden);
      Stream stream(model, size);
      stream.run(batch.steps(), x.data(), y.data());
      EXPECT_TRUE(doubles(y) == run(model, batch, operands).y) << describe(problem);
    }
  }
}

TEST_P(Narrow, AnExtremeFrameChangesNoEarlierOutputAndNoOtherSequence) {
  const Batch batch = Batch::dense(3, 5);
  const Problem problem = {.cell = CellKind::gru, .input = 70, .hidden = 70};
  Operands operands = random_operands(problem, batch);
  for (const Precision precision : kNarrow) {
    const Model model = quantized(problem, operands, precision);
    const Values clean = run(model, batch, operands).y;
    for (const double extreme : {0.0, 1e-40, 1e30, std::nan("")}) {
      Operands changed = operands;
      std::fill_n(&changed.x[6 * problem.input], std::abs(extreme) < 1 ? problem.input : 1, extreme);
      const Values y = run(model, batch, changed).y;
      for (Index i = 0; i < std::ssize(y); ++i) {
        const Index row = i / problem.hidden;
        ASSERT_TRUE(row == 6 || row == 11 ? std::isnan(y[i]) == std::isnan(extreme) : y[i] == clean[i])
            << extreme << " at row " << row;
      }
    }
  }
}

TEST_P(Narrow, ALayerInBfloat16MeetsTheErrorRuleInBothPasses) {
  const auto check = [](Problem problem, const Batch& batch) {
    problem.type = DataType::bfloat16;
    problem.training = true;
    EXPECT_TRUE(agrees(forced(problem), batch, {.misaligned = true}));
  };
  check({.input = 45, .hidden = 53, .direction = Direction::both, .threads = 2},
        random_batch(BatchKind::padded, 9, 37));
  check({.cell = CellKind::gru, .input = 67, .hidden = 283, .threads = 3}, Batch::dense(21, 1));
  check({.input = 3, .hidden = 117, .projection = 75}, random_batch(BatchKind::packed, 7, 9));
  check({.cell = CellKind::tanh, .input = 401, .hidden = 21}, Batch::dense(35, 1));
}

}  // namespace
}  // namespace recurra::test
