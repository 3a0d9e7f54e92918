#include "stack/model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "cpu/instruction_sets.hpp"
#include "support/models.hpp"
#include "support/refusal.hpp"

namespace recurra::test {
namespace {

// One layer of ONNX's equations, for one sequence.
Values onnx_reference(const Problem& problem, const Operands& operands, const CellOptions& variant,
                      const Values& peep) {
  const Index hidden = problem.hidden;
  const WeightsOf<Values>& weights = operands.weights[0];
  const auto term = [&](const Values& matrix, const Values& bias, const double* left, Index width, Index row) {
    return std::inner_product(left, left + width, &matrix[row * width], bias[row]);
  };
  const auto clip = [&](double z) { return std::clamp(z, -variant.gate_clip, variant.gate_clip); };
  const auto sigmoid = [&](double z) { return 1 / (1 + std::exp(-clip(z))); };
  Values y, h = operands.h0, c = operands.c0;
  for (std::size_t at = 0; at < operands.x.size(); at += problem.input) {
    const auto input = [&](Index gate, Index unit) {
      return term(weights.input, weights.input_bias, &operands.x[at], problem.input, gate * hidden + unit);
    };
    const auto recurrent = [&](Index gate, Index unit, const Values& left) {
      return term(weights.recurrent, weights.recurrent_bias, left.data(), hidden, gate * hidden + unit);
    };
    const auto sum = [&](Index gate, Index unit) { return input(gate, unit) + recurrent(gate, unit, h); };
    Values reset_h = h;
    for (Index u = 0; u < hidden; ++u) {
      reset_h[u] *= sigmoid(sum(0, u));
    }
    for (Index u = 0; u < hidden; ++u) {
      if (problem.cell == CellKind::lstm) {
        const auto gate = [&](Index index, Index hole) {
          return sigmoid(sum(index, u) + (variant.peepholes ? peep[hole * hidden + u] * c[u] : 0));
        };
        c[u] = gate(1, 1) * c[u] + gate(0, 0) * std::tanh(clip(sum(2, u)));
        y.push_back(gate(3, 2) * std::tanh(c[u]));
      } else if (problem.cell == CellKind::gru) {
        const double reset = variant.reset_before ? recurrent(2, u, reset_h) : sigmoid(sum(0, u)) * recurrent(2, u, h);
        y.push_back(std::lerp(std::tanh(clip(input(2, u) + reset)), h[u], sigmoid(sum(1, u))));
      } else {
        y.push_back(problem.cell == CellKind::tanh ? std::tanh(clip(sum(0, u))) : std::max(0.0, clip(sum(0, u))));
      }
    }
    h.assign(y.end() - hidden, y.end());
  }
  return y;
}

class Models : public OnEachInstructionSet {
 protected:
  static Problem served(Problem problem) {
    problem.oversubscribe = true;
    problem.backend = GetParam();
    return problem;
  }
};
INSTANTIATE_TEST_SUITE_P(, Models, Models::all(), Models::name);

TEST_P(Models, EveryCellDirectionAndBatchKindMeetsTheErrorRule) {
  for (const CellKind cell : kCells) {
    for (const Direction direction : {Direction::forward, Direction::reverse, Direction::both}) {
      for (const BatchKind kind : kBatchKinds) {
        const bool lstm = cell == CellKind::lstm;
        const Batch batch = random_batch(kind, 9, 5);
        const Problem problem = with_batch(served({.cell = cell,
                                                   .input = 5,
                                                   .hidden = 37,
                                                   .projection = lstm && direction == Direction::both ? 7 : 0,
                                                   .layers = 3,
                                                   .direction = direction,
                                                   .bias = kind != BatchKind::packed}),
                                           batch);
        const Operands operands = random_operands(problem, batch);
        Results results = run(model_of(problem, operands), batch, operands, 2);
        const Report report = judge(problem, batch, operands, results);
        EXPECT_TRUE(report.passes() && report.errors.size() == (lstm ? 3 : 2)) << describe(problem) << report;
      }
    }
  }
}

// Wide enough for three threads to share the hidden units.
TEST_P(Models, OnnxVariantsFollowTheirEquationsOnOneThreadAndSeveral) {
  const Activation sigmoid = {Activation::Kind::sigmoid};  // naming them makes the cell a program
  const Activation tanh = {Activation::Kind::tanh};
  const std::vector<std::pair<CellKind, CellOptions>> cases = {
      {CellKind::lstm, {.peepholes = true}},
      {CellKind::lstm, {.gate_clip = 0.5, .peepholes = true, .activations = {sigmoid, tanh, tanh}}},
      {CellKind::gru, {.reset_before = true, .activations = {sigmoid, tanh}}},
      {CellKind::lstm, {.gate_clip = 0.25}},
      {CellKind::lstm, {.gate_clip = 0.5, .peepholes = true}},
      {CellKind::gru, {.gate_clip = 0.25}},
      {CellKind::gru, {.reset_before = true}},
      {CellKind::gru, {.gate_clip = 0.25, .reset_before = true}},
      {CellKind::tanh, {.gate_clip = 0.25}},
      {CellKind::relu, {.gate_clip = 0.25}}};
  const Batch batch = Batch::dense(20, 1);
  for (const auto& [cell, variant] : cases) {
    const Problem problem = served({.cell = cell, .input = 45, .hidden = 283});
    const Operands operands = random_operands(problem, batch);
    const Values expected = onnx_reference(problem, operands, variant, operands.x);
    const Model model = model_of(problem, operands, variant, operands.x);
    const Values y = run(model, batch, operands).y;
    for (std::size_t i = 0; i < y.size(); ++i) {
      ASSERT_NEAR(y[i], expected[i], 2e-6) << name_of(cell) << " at " << i;
    }
    EXPECT_TRUE(run(model, batch, operands, 3).y == y) << name_of(cell);
  }
}

TEST_P(Models, AStreamEqualsTheWholeSequenceBitForBitAndOutlivesItsModel) {
  for (const CellKind cell : kCells) {
    for (const auto& [size, hidden] : {std::pair<Index, Index>{1, 18}, {1, 150}, {2, 290}, {9, 33}}) {
      const Batch batch = Batch::dense(11, size);
      const Problem problem = served({.cell = cell,
                                      .input = 131,
                                      .hidden = hidden,
                                      .projection = cell == CellKind::lstm && size == 9 ? 7 : 0,
                                      .layers = 3});
      const Operands operands = random_operands(problem, batch);
      const Results whole = run(model_of(problem, operands), batch, operands);

      Stream stream(model_of(problem, operands), size);
      const Floats x = floats(operands.x);
      Floats y(whole.y.size()), h = floats(operands.h0), c = floats(operands.c0);
      stream.set_state(h.data(), c.data());
      Index row = 0;
      for (const Index steps : {1, 0, 7, 1, 2}) {
        stream.run(steps, &x[row * problem.input], &y[row * problem.output_width()]);
        row += steps * size;
      }
      stream.get_state(h.data(), c.data());
      EXPECT_TRUE(doubles(y) == whole.y && doubles(h) == whole.hn && doubles(c) == whole.cn) << describe(problem);
    }
  }
}

TEST(Model, ThreadsMayShareOne) {
  const Problem problem = {.input = 9, .hidden = 40, .layers = 2};
  const Batch batch = Batch::dense(200, 3);
  const Model model = model_of(problem, random_operands(problem, batch));
  std::vector<std::jthread> threads;
  for (std::uint64_t seed = 1; seed <= 4; ++seed) {
    const Operands operands = random_operands(problem, batch, {.seed = seed});
    threads.emplace_back([&, operands, alone = run(model, batch, operands).y] {
      for (int repeat = 0; repeat < 20; ++repeat) {
        EXPECT_TRUE(run(model, batch, operands).y == alone);
      }
    });
  }
}

TEST(Model, WhatItCannotServeIsRefusedByName) {
  const auto make = [](const Problem& problem, const CellOptions& variant = {}) {
    return [=] { model_of(problem, random_operands(problem, Batch::dense(1, 1)), variant); };
  };
  constexpr auto kUnsupported = ErrorKind::unsupported;
  EXPECT_TRUE(refuses(make({.type = DataType::float64, .hidden = 1}), "float64", kUnsupported));
  EXPECT_TRUE(refuses(make({.hidden = 1, .device_kind = DeviceKind::gpu}), "runs on the CPU", kUnsupported));
  EXPECT_TRUE(refuses(make({.hidden = 1, .training = true}), "no training", kUnsupported));
  EXPECT_TRUE(refuses(make({.hidden = 1, .cell_clip = 1}, {.gate_clip = 1}), "cannot be combined", kUnsupported));
  EXPECT_TRUE(refuses(make({.hidden = 1}, {.reset_before = true}), "needs a GRU"));
  EXPECT_TRUE(refuses(make({.hidden = 1}, {.gate_clip = 0}), "clip is 0"));
  EXPECT_TRUE(refuses([] { Model({.hidden = 1}, {std::vector<Weights>(1)}); }, "weights[0].recurrent is null"));
}

}  // namespace
}  // namespace recurra::test
