#include "core/batch.hpp"

#include "core/limits.hpp"
#include "support/refusal.hpp"

namespace recurra::test {
namespace {

using Indices = std::vector<Index>;

Indices copy_of(std::span<const Index> values) { return {values.begin(), values.end()}; }

TEST(Batch, DenseRowsAreTimeMajor) {
  const Batch batch = Batch::dense(5, 3);
  EXPECT_EQ(batch.rows(), 15);
  EXPECT_EQ(batch.offset(2), 6);
  EXPECT_EQ(batch.length(1), 5);
  EXPECT_TRUE(batch.host_lengths().empty());
}

TEST(Batch, PackedLengthsAndOffsetsFollowFromBatchSizes) {
  const Batch batch = Batch::packed(Indices{4, 3, 3, 1}, 11);
  EXPECT_EQ(batch.size(), 4);
  EXPECT_EQ(copy_of(batch.offsets()), (Indices{0, 4, 7, 10, 11}));
  EXPECT_EQ(copy_of(batch.host_lengths()), (Indices{4, 3, 3, 1}));
  EXPECT_EQ(copy_of(Batch::packed(Indices{5, 2}, 7).host_lengths()), (Indices{2, 2, 1, 1, 1}));
}

// Steps times sequences is 10^12 here, so only a linear method finishes.
TEST(Batch, PackingServesAMillionStepsOfAMillionSequences) {
  constexpr Index kMillion = 1'000'000;
  Indices sizes(kMillion, 1);
  sizes[0] = kMillion;
  const Batch batch = Batch::packed(sizes, 2 * kMillion - 1);
  EXPECT_EQ(batch.length(0), kMillion);
  EXPECT_EQ(batch.length(kMillion - 1), 1);
}

TEST(Batch, MalformedBatchSizesAreRefusedByCause) {
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{}, 0); }, "length of batch_sizes is 0"));
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{2, 3}, 5); }, "must not increase"));
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{2, 0}, 2); }, "batch_sizes[1] is 0"));
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{-1}, 2); }, "batch_sizes[0] is -1"));
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{3, 2}, 4); }, "sum to 5, but the data has 4"));
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{3, 2}, 6); }, "sum to 5, but the data has 6"));
  EXPECT_TRUE(refuses([] { Batch::packed(Indices{INT64_MAX, INT64_MAX, 4}, 2); }, "batch_sizes[0]"));
}

TEST(Batch, PaddedLengthsAreCopiedInTheirOwnOrder) {
  Indices lengths = {0, 3, 2};
  const Batch batch = Batch::padded(3, lengths);
  lengths[1] = 1;
  EXPECT_EQ(copy_of(batch.host_lengths()), (Indices{0, 3, 2}));
  EXPECT_EQ(batch.rows(), 9);
}

TEST(Batch, HostLengthsOutsideTheInputAreRefused) {
  EXPECT_TRUE(refuses([] { Batch::padded(3, Indices{1, 4}); }, "lengths[1] is 4"));
  EXPECT_TRUE(refuses([] { Batch::padded(3, Indices{-1}); }, "lengths[0] is -1"));
}

TEST(Batch, DeviceLengthsAreNeededButNotRead) {
  const Index past_the_end = 99;
  EXPECT_EQ(Batch::padded_on_device(3, 1, &past_the_end).device_lengths(), &past_the_end);
  EXPECT_TRUE(refuses([] { Batch::padded_on_device(3, 1, nullptr); }, "lengths is null"));
}

TEST(Batch, MayHaveNoSequencesButNeedsAStep) {
  EXPECT_EQ(Batch::dense(4, 0).rows(), 0);
  EXPECT_EQ(Batch::padded(4, {}).rows(), 0);
  EXPECT_EQ(Batch::padded_on_device(4, 0, nullptr).rows(), 0);
  EXPECT_TRUE(refuses([] { Batch::dense(0, 4); }, "sequence length is 0"));
  EXPECT_TRUE(refuses([] { Batch::dense(4, -1); }, "batch size is -1"));
}

TEST(Batch, RowsStopAtTheLimitWithoutOverflow) {
  EXPECT_EQ(Batch::dense(kMaxRows, 1).rows(), kMaxRows);
  EXPECT_TRUE(refuses([] { Batch::dense(1 << 16, 1 << 15); }, "limit is 2147483647", ErrorKind::unsupported));
  EXPECT_TRUE(refuses([] { Batch::dense(INT64_MAX, INT64_MAX); }, "limit", ErrorKind::unsupported));
}

}  // namespace
}  // namespace recurra::test
