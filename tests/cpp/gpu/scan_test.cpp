// Cell programs on the emulator, against the CPU's interpreter.
#include "backends/gpu/scan/scan.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backends/cpu/scan.hpp"
#include "cell/derive.hpp"
#include "cell/stock.hpp"
#include "cell/term.hpp"
#include "core/memory.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/helpers.hpp"

namespace recurra::gpu {
namespace {

using cell::Op;
using cell::Program;
using cell::Term;
using cell::Value;
using namespace emulator;

constexpr Index kSteps = 4;

// Cuts, joins, shuffles, sums and multiplies rows of several widths, whose numbers stay near 1.
class RandomCell {
 public:
  RandomCell(unsigned seed, Index width, bool multiplies) : random_(seed) {
    for (const Op op : {Op::state, Op::state, Op::input, Op::context, Op::parameter})
      rows_.push_back(add({op, op == Op::input ? 2 * width : width}));
    rows_.push_back(add({Op::state, 1}));
    for (int i = 0; i < 14; ++i) rows_.push_back(next(rows_.back(), any(), i % 7, multiplies));
    program.add_output(rows_.back().value);
    program.add_output(any().value);
    program.add_update(rows_[0].value, fitted(rows_.back(), width).value);
    program.add_update(rows_[1].value, rows_[0].value);
    program.add_update(rows_[5].value, fitted(any(), 1).value);
  }

  Program program;

 private:
  Term add(cell::Instruction instruction) { return {&program, program.add(std::move(instruction))}; }
  Index below(Index end) { return static_cast<Index>(random_() % end); }
  Term any() { return rows_[below(std::ssize(rows_))]; }

  Term fitted(Term row, Index width) {
    if (row.width() >= width) return add({Op::slice, width, {row.value}, 0, below(2) * (row.width() - width)});
    if (row.width() == 1) return add({Op::broadcast, width, {row.value}});
    std::vector<Index> columns(width);
    std::ranges::generate(columns, [&] { return below(row.width()); });
    return add({Op::gather, width, {row.value}, 0, 0, columns});
  }

  Term next(Term a, Term b, int turn, bool multiplies) {
    const Index width = rows_[below(3)].width();
    if (turn == 2 && multiplies) {
      const Term matrix = add({Op::matrix, width, {}, 0, a.width()});
      const Term product = add({Op::product, width, {a.value, matrix.value}});
      return product / std::sqrt(static_cast<double>(a.width()));
    }
    if (turn == 4) {
      const Term total = add({below(3) == 0 ? Op::largest : Op::sum, 1, {b.value}});
      return a + fitted(total / static_cast<double>(b.width()), a.width());
    }
    if (below(3) == 0 && a.width() < 400) return add({Op::concat, a.width() + b.width(), {a.value, b.value}});
    const Term first = fitted(a, width);
    const Term second = fitted(b, width);
    return below(2) == 0 ? (first + second)(Op::tanh) : first * second(Op::sigmoid);
  }

  std::mt19937 random_;
  std::vector<Term> rows_;
};

Program backward_of(const Program& forward) {
  const std::size_t results = forward.outputs().size() + forward.updates().size();
  return cell::derive(forward, std::vector(results, true), std::vector(forward.leaves().size(), true)).program;
}

template <class Real>
using Tensors = std::vector<std::vector<Real>>;

template <class Real>
struct Call {
  Call(const Program& program, Index batch) : lengths(batch) {
    std::mt19937 random(1);
    for (Index i = 0; i < batch; ++i) lengths[i] = (kSteps + 2 * i) % (kSteps + 1);
    for (const Value leaf : program.leaves()) {
      const auto& [op, width, no_operands, number, extent, columns] = program[leaf];
      std::vector<Real>& numbers = leaves.emplace_back((op == Op::matrix ? extent : kSteps * batch) * width);
      std::ranges::generate(numbers, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
      // Every other matrix is transposed.
      const cell::Operand matrix = {numbers.data(), leaf % 2 == 0 ? width : 1, leaf % 2 == 0 ? 1 : extent};
      operands.push_back(op == Op::matrix ? matrix
                                          : cell::Operand{numbers.data(), op == Op::input ? batch * width : 0,
                                                          op == Op::parameter ? 0 : width});
    }
    for (const Value output : program.outputs()) results.emplace_back(kSteps * batch * program[output].width, NAN);
    for (const auto [state, next] : program.updates()) results.emplace_back(batch * program[state].width, NAN);
    for (std::vector<Real>& result : results) addresses.push_back(result.data());
  }

  std::vector<Index> lengths;
  Tensors<Real> leaves, results;
  std::vector<cell::Operand> operands;
  std::vector<void*> addresses;
};

struct Case {
  const char* name;
  int device;
  const char* backend;
  ScanPrecision precision;
  Index width, batch;
};

ScanProblem problem_of(const Program& program, const Case& test) {
  const Stored real = test.precision == ScanPrecision::float64 ? Stored::float64 : Stored::float32;
  return {test.precision,
          std::vector(program.leaves().size(), real),
          std::vector(program.outputs().size() + program.updates().size(), real),
          test.batch,
          test.device,
          0,
          test.backend};
}

template <class Real>
void expect_the_interpreters_results(const Program& program, const Case& test, bool reverse, double bound) {
  Call<double> truth(program, test.batch);
  const Batch batch = Batch::padded(kSteps, truth.lengths);
  const auto interpreter = cpu::make_scan(program, DataType::float64, "auto");
  interpreter->run({&batch, reverse, 1, truth.operands, truth.addresses},
                   KeptMemory(interpreter->workspace_bytes(batch, 1)).data());

  Call<Real> call(program, test.batch);
  const auto scan = make_scan(program, problem_of(program, test));
  const KeptMemory workspace(scan->workspace_bytes());
  std::fill_n(static_cast<unsigned char*>(workspace.data()), scan->workspace_bytes(), 0xff);
  scan->run({kSteps, call.lengths.data(), reverse, call.operands, call.addresses, workspace.data()});
  for (std::size_t i = 0; i < call.results.size(); ++i) {
    double error = 0;
    double size = 0;
    for (std::size_t j = 0; j < call.results[i].size(); ++j) {
      error = std::hypot(error, call.results[i][j] - truth.results[i][j]);
      size = std::hypot(size, truth.results[i][j]);
    }
    EXPECT_LE(error, bound * size) << "result " << i << " of " << scan->explain();
  }
}

class RandomCells : public testing::TestWithParam<Case> {};
using enum ScanPrecision;
INSTANTIATE_TEST_SUITE_P(, RandomCells,
                         testing::Values(Case{"block", kHopper, "block:sequences=4", float32, 37, 9},
                                         Case{"cluster", kHopper, "cluster:groups=3,sequences=5", float32, 70, 7},
                                         Case{"rounded", kHopper, "cluster:groups=4,sequences=12", ten_bits, 64, 13},
                                         Case{"grid", kAmpere, "grid:groups=4,sequences=3", ten_bits, 130, 5},
                                         Case{"tiles", kSlice, "grid:groups=7,sequences=2", float32, 20, 11},
                                         Case{"doubles", kTuring, "grid:groups=2", float64, 33, 3},
                                         Case{"mi300", kMi300, "grid:groups=4,sequences=6", float32, 50, 6},
                                         Case{"radeon", kRadeon, "block", float64, 9, 2},
                                         Case{"stepwise", kHopper, "stepwise", float32, 300, 3},
                                         Case{"mi250", kMi250, "stepwise", float32, 2, 5}),
                         [](const auto& info) { return info.param.name; });

TEST_P(RandomCells, BothPassesAreTheInterpreters) {
  const Case& test = GetParam();
  const Program forward = RandomCell(static_cast<unsigned>(test.width), test.width, true).program;
  for (const bool backward : {false, true}) {
    const Program program = backward ? backward_of(forward) : forward;
    if (test.precision == float64) {
      expect_the_interpreters_results<double>(program, test, backward, 1e-12);
    } else {
      expect_the_interpreters_results<float>(program, test, backward, test.precision == ten_bits ? 2e-3 : 2e-6);
    }
  }
}

TEST(Scans, ACellWithNoProductRunsAtAnyWidth) {
  for (const Index width : {5, 4000})
    expect_the_interpreters_results<float>(RandomCell(3, width, false).program, {"", kHopper, "auto", float32, 0, 2},
                                           true, 2e-6);
  const Program apart = cell::unit_programs(CellKind::lstm, {}, 0, 45).front();
  expect_the_interpreters_results<float>(apart, {"", kMi300, "auto", float32, 0, 7}, false, 2e-6);
}

TEST(Scans, WhatDoesNotFitOnChipRunsStepwiseOrIsRefused) {
  const Program program = cell::layer_program(CellKind::tanh, {}, 2000, false, false);
  Case test = {"", kSlice, "auto", float32, 0, 1};
  EXPECT_EQ(make_scan(program, problem_of(program, test))->strategy(), "stepwise");
  test.backend = "grid";
  EXPECT_PRED2(contains, error_of([&] { make_scan(program, problem_of(program, test)); }), "do not fit on chip");
  test.backend = "avx2";
  EXPECT_PRED2(contains, error_of([&] { make_scan(program, problem_of(program, test)); }), "no back end 'avx2'");
}

}  // namespace
}  // namespace recurra::gpu
