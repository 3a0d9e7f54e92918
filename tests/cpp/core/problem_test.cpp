#include "core/problem.hpp"

#include <cmath>

#include "core/limits.hpp"
#include "support/refusal.hpp"

namespace recurra::test {
namespace {

Problem valid() { return {.input = 3, .hidden = 4, .steps = 5, .batch = 2, .rows = 10}; }

template <class Field>
testing::AssertionResult refuses_with(const Problem& base, Field Problem::*field, std::type_identity_t<Field> value,
                                      std::string_view words, ErrorKind kind = ErrorKind::invalid_argument) {
  Problem problem = base;
  problem.*field = value;
  return refuses([&] { check(problem); }, words, kind);
}

TEST(Problem, EmptyInputsAndBatchesAreValid) { EXPECT_NO_THROW(check({.input = 0, .hidden = 1, .steps = 1})); }

TEST(Problem, MayHaveMoreThanTwoToTheThirtyOneElements) {
  EXPECT_NO_THROW(
      check({.input = 4096, .hidden = 4096, .layers = 8, .steps = 70'000, .batch = 1000, .rows = 70'000'000}));
}

TEST(Problem, AnInvalidFieldIsNamedWithItsValue) {
  EXPECT_TRUE(refuses_with(valid(), &Problem::input, -1, "input size is -1"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::hidden, 0, "hidden size is 0"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::layers, 0, "layers is 0"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::projection, 4, "projection size is 4"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::projection, -1, "projection size is -1"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::steps, 0, "sequence length is 0"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::rows, 9, "rows is 9"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::threads, 0, "threads is 0"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::device_index, -1, "device index is -1"));
  for (const double dropout : {-0.1, 1.5, std::nan("")}) {
    EXPECT_TRUE(refuses_with(valid(), &Problem::dropout, dropout, "dropout is"));
  }
  for (const double clip : {0.0, -1.0, std::nan("")}) {
    EXPECT_TRUE(refuses_with(valid(), &Problem::cell_clip, clip, "cell_clip is"));
  }
}

TEST(Problem, UnknownEnumeratorsAreRefused) {
  EXPECT_TRUE(refuses_with(valid(), &Problem::cell, CellKind{4}, "cell is 4"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::type, DataType{-1}, "type is -1"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::direction, Direction{3}, "direction is 3"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::batch_kind, BatchKind{3}, "layout is 3"));
  EXPECT_TRUE(refuses_with(valid(), &Problem::device_kind, DeviceKind{2}, "device is 2"));
}

TEST(Problem, OnlyAnLstmProjectsOrClips) {
  Problem gru = valid();
  gru.cell = CellKind::gru;
  EXPECT_TRUE(refuses_with(gru, &Problem::projection, 2, "a projection needs an LSTM"));
  EXPECT_TRUE(refuses_with(gru, &Problem::cell_clip, 1, "cell_clip needs an LSTM"));
}

TEST(Problem, PackedRowsMustFitTheLongestSequenceAndTheBatch) {
  Problem packed = valid();
  packed.batch_kind = BatchKind::packed;
  packed.rows = 6;
  EXPECT_NO_THROW(check(packed));
  EXPECT_TRUE(refuses_with(packed, &Problem::rows, 5, "from 6 to 10"));
  EXPECT_TRUE(refuses_with(packed, &Problem::rows, 11, "from 6 to 10"));
}

TEST(Problem, SizesPastTheLimitsAreUnsupportedAndNeverOverflow) {
  for (const auto field : {&Problem::input, &Problem::hidden, &Problem::layers, &Problem::steps, &Problem::batch}) {
    EXPECT_TRUE(refuses_with(valid(), field, INT64_MAX, "the limit is", ErrorKind::unsupported));
  }
  const Problem largest{
      .input = kMaxWidth, .hidden = kMaxWidth, .layers = kMaxLayers, .steps = kMaxRows, .batch = 1, .rows = kMaxRows};
  EXPECT_TRUE(refuses_with(largest, &Problem::direction, Direction::both, "elements", ErrorKind::unsupported));
}

TEST(Sizes, NarrowingRefusesWhatDoesNotFit) {
  EXPECT_EQ(narrow<int>(kMaxRows, "rows"), INT32_MAX);
  EXPECT_TRUE(refuses([] { narrow<int>(kMaxRows + 1, "rows"); }, "rows is 2147483648", ErrorKind::unsupported));
}

TEST(Sizes, ArenaRegionsAreAlignedAndApart) {
  Arena arena;
  EXPECT_EQ(arena.take(1), 0);
  const Index second = arena.take(1000);
  EXPECT_GE(second, 1);
  EXPECT_EQ(second % kAlignment, 0);
  EXPECT_GE(arena.size(), second + 1000);
}

}  // namespace
}  // namespace recurra::test
