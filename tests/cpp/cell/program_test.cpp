// Programs that are built without PyTorch, their derivatives, and the CPU's interpreter.
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <numeric>
#include <random>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/scan.hpp"
#include "cell/derive.hpp"
#include "cell/emit.hpp"
#include "cell/stock.hpp"
#include "cell/term.hpp"
#include "core/memory.hpp"
#include "support/refusal.hpp"

namespace recurra::cell {
namespace {

using Numbers = std::vector<double>;
using Tensors = std::vector<Numbers>;
using test::refuses;

Term add(Program& program, Instruction instruction) { return {&program, program.add(std::move(instruction))}; }

// It has every kind of leaf, and every operation that has a slope.
Program everything(Index width) {
  Program program;
  const Term h = add(program, {Op::state, width});
  const Term x = add(program, {Op::input, width});
  const Term gain = add(program, {Op::parameter, width});
  const Term mask = add(program, {Op::context, 1});
  const Term matrix = add(program, {Op::matrix, 2 * width, {}, 0, width});
  const Term terms =
      add(program, {Op::product, 2 * width, {h.value, matrix.value}}) * (1.0 / static_cast<double>(width));
  const Term a = add(program, {Op::slice, width, {terms.value}}) + x;
  const Term b = add(program, {Op::slice, width, {terms.value}, 0, width}) * gain;
  const Term size = (add(program, {Op::sum, 1, {(a * a).value}}) + mask(Op::exp))(Op::sqrt);
  std::vector<Index> columns(width);
  std::iota(columns.rbegin(), columns.rend() - 1, 0);
  Term mixed =
      add(program, {Op::gather, width, {a.value}, 0, 0, columns}) / add(program, {Op::broadcast, width, {size.value}});
  for (const Op op : {Op::tanh, Op::expm1, Op::erf, Op::sin, Op::cos, Op::atan, Op::sigmoid, Op::log1p, Op::log}) {
    mixed = (op == Op::log ? mixed * mixed + 1.0 : mixed)(op) + (op == Op::sigmoid ? b * b : b) * 0.125;
  }
  const Term chosen = select(a < b, a(Op::maximum, x), b(Op::minimum, h)) - a(Op::sigmoid)(Op::power, b);
  const Term joined = add(program, {Op::concat, 2 * width, {mixed.value, chosen.value}});
  program.add_output(chosen.value);
  program.add_update(
      h.value, (add(program, {Op::product_transposed, width, {joined.value, matrix.value}}) * 0.0625)(Op::tanh).value);
  return program;
}

Index size_of(const Instruction& leaf, const Batch& batch) {
  const Index rows = leaf.op == Op::input ? batch.rows() : (leaf.op == Op::matrix ? leaf.extent : batch.size());
  return (leaf.op == Op::parameter ? 1 : rows) * leaf.width;
}

Numbers random_numbers(std::size_t count, unsigned seed) {
  std::mt19937 generator(seed);
  Numbers numbers(count);
  std::ranges::generate(numbers, [&] { return std::uniform_real_distribution(-1.0, 1.0)(generator); });
  return numbers;
}

Tensors random_leaves(const Program& program, const Batch& batch) {
  Tensors leaves;
  for (const Value leaf : program.leaves()) {
    leaves.push_back(random_numbers(size_of(program[leaf], batch), leaf));
  }
  return leaves;
}

class Programs : public testing::TestWithParam<std::string> {
 protected:
  // Leaves that are missing read as zeros.
  static Tensors run(const Program& program, const Batch& batch, const Tensors& leaves, bool reverse, int threads = 1) {
    std::vector<cpu::Operand> operands(program.leaves().size());
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const auto [op, width] = std::pair(program[program.leaves()[i]].op, program[program.leaves()[i]].width);
      operands[i] = op == Op::matrix ? cpu::Operand{leaves[i].data(), width, 1}
                                     : cpu::Operand{leaves[i].data(), op == Op::input ? batch.size() * width : 0,
                                                    op == Op::parameter ? 0 : width};
    }
    Tensors results;
    for (const Value output : program.outputs()) {
      results.emplace_back(batch.rows() * program[output].width, NAN);
    }
    for (const auto [state, next] : program.updates()) {
      results.emplace_back(batch.size() * program[state].width, NAN);
    }
    std::vector<void*> addresses(results.size());
    std::ranges::transform(results, addresses.begin(), [](Numbers& result) { return result.data(); });
    const auto scan = cpu::make_scan(program, DataType::float64, GetParam());
    const Memory workspace(scan->workspace_bytes(batch, threads));
    scan->run({&batch, reverse, threads, operands, addresses}, workspace.data());
    return results;
  }

  static Tensors gradients(Program program, const Batch& batch, Tensors leaves, const Tensors& seeds) {
    const auto [backward, places] = derive(program, {true, true}, std::vector(leaves.size(), true));
    for (const Value value : saved_values(program)) {
      program.add_output(value);
    }
    const Tensors forward = run(program, batch, leaves, false);
    Tensors found(leaves.size());
    std::ranges::transform(leaves, found.begin(), [](const Numbers& leaf) { return Numbers(leaf.size()); });
    leaves.insert(leaves.end(), forward.begin() + 1, forward.end() - 1);
    leaves.insert(leaves.end(), seeds.begin(), seeds.end());
    const Tensors results = run(backward, batch, leaves, true);
    for (const auto [leaf, result, left] : places) {
      const Instruction& made = program[program.leaves()[leaf]];
      for (Index i = 0; i < std::ssize(results[result]); ++i) {
        for (Index k = 0; left >= 0 && k < made.extent; ++k) {
          found[leaf][k * made.width + i % made.width] +=
              results[left][i / made.width * made.extent + k] * results[result][i];
        }
        found[leaf][i % std::ssize(found[leaf])] += left < 0 ? results[result][i] : 0;
      }
    }
    return found;
  }
};
INSTANTIATE_TEST_SUITE_P(, Programs, testing::ValuesIn(cpu::instruction_sets()),
                         [](const auto& info) { return info.param; });

TEST_P(Programs, StatesMayTradePlaces) {
  Program program;
  const Term a = add(program, {Op::state, 1});
  const Term b = add(program, {Op::state, 1});
  program.add_output(a.value);
  program.add_update(a.value, b.value);
  program.add_update(b.value, (a + b).value);
  const Tensors results = run(program, Batch::padded(5, std::vector<Index>{2, 5}), {{0, 1}, {1, 1}}, false);
  EXPECT_EQ(results, (Tensors{{0, 1, 1, 1, 0, 2, 0, 3, 0, 5}, {1, 8}, {2, 13}}));
}

TEST_P(Programs, DerivedGradientsMatchFiniteDifferences) {
  const Program program = everything(11);
  const Batch batch = Batch::padded(4, std::vector<Index>{3, 0, 4});
  const Tensors leaves = random_leaves(program, batch);
  const Tensors seeds = {random_numbers(batch.rows() * 11, 7), random_numbers(batch.size() * 11, 8)};
  const Tensors derived = gradients(program, batch, leaves, seeds);
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    const Numbers direction = random_numbers(leaves[leaf].size(), 9);
    const auto loss = [&](double step) {
      Tensors moved = leaves;
      std::ranges::transform(moved[leaf], direction, moved[leaf].begin(),
                             [&](double at, double by) { return at + step * by; });
      const Tensors results = run(program, batch, moved, false);
      return std::inner_product(results[0].begin(), results[0].end(), seeds[0].begin(), 0.0) +
             std::inner_product(results[1].begin(), results[1].end(), seeds[1].begin(), 0.0);
    };
    const double slope = std::inner_product(direction.begin(), direction.end(), derived[leaf].begin(), 0.0);
    EXPECT_NEAR(slope, (loss(1e-6) - loss(-1e-6)) / 2e-6, 1e-7) << "leaf " << leaf;
    EXPECT_GT(std::abs(slope), 1e-5) << "leaf " << leaf;
  }
}

TEST_P(Programs, ThreadsThatShareTheBatchOrTheProductsChangeNothing) {
  for (const auto& [width, sequences] : {std::pair(33, 101), std::pair(203, 3)}) {
    const Program program = everything(width);
    const Batch batch = Batch::dense(12, sequences);
    const Tensors leaves = random_leaves(program, batch);
    EXPECT_TRUE(run(program, batch, leaves, true, 3) == run(program, batch, leaves, true)) << width;
  }
}

TEST(Program, AnInstructionThatDoesNotFitIsRefused) {
  Program program;
  const Value row = program.add({Op::input, 4});
  const Value narrow = program.add({Op::state, 3});
  const Value matrix = program.add({Op::matrix, 5, {}, 0, 3});
  for (const Instruction& wrong : std::vector<Instruction>{{Op::add, 4, {row, narrow}},
                                                           {Op::tanh, 4, {7}},
                                                           {Op::tanh, 5, {matrix}},
                                                           {Op::slice, 3, {row}, 0, 2},
                                                           {Op::gather, 1, {row}, 0, 0, {4}},
                                                           {Op::concat, 8, {row, narrow}},
                                                           {Op::product, 5, {row, matrix}},
                                                           {Op::custom, 4, {row, row}},
                                                           {Op::constant, 0}}) {
    EXPECT_TRUE(refuses([&] { program.add(wrong); }, "instruction 3 of a cell"));
  }
  EXPECT_TRUE(refuses([&] { program.add_update(narrow, row); }, "cannot be the next"));
  EXPECT_TRUE(refuses([] { op_named("relu"); }, "no operation 'relu'"));
}

TEST(StockCells, TheCompiledOnesAreWhatTheirProgramsEmit) {
  EXPECT_EQ(text(std::ifstream(RECURRA_STOCK_CELLS).rdbuf()), emit_stock_cells()) << "run `make cells`";
}

TEST(StockCells, AnUnknownOneIsRefused) {
  const auto unknown = static_cast<CellKind>(4);
  EXPECT_THROW(counts_of(unknown), Error);
  EXPECT_THROW(unit_programs(unknown, {}, 0, 1), Error);
}

TEST(ProgramText, HoldsAllOfAProgram) {
  Program program = layer_program(
      CellKind::gru, {.activations = {{Activation::Kind::gelu}, {Activation::Kind::selu, 0.1, 1e-300}}}, 3, true, true);
  program.add_output(program.add({Op::gather, 2, {0}, 0, 0, {4, 1}}));
  const Program read = Program::from_text(program.to_text());
  ASSERT_EQ(read.size(), program.size());
  for (Value value = 0; value < read.size(); ++value) {
    const auto fields = [](const Instruction& a) {
      return std::tie(a.op, a.width, a.operands, a.number, a.extent, a.columns);
    };
    EXPECT_EQ(fields(read[value]), fields(program[value]));
  }
  EXPECT_EQ(read.outputs(), program.outputs());
  EXPECT_EQ(read.updates().at(0).next, program.updates().at(0).next);
  EXPECT_THROW(Program::from_text(program.to_text().substr(0, 50)), Error);
}

}  // namespace
}  // namespace recurra::cell
