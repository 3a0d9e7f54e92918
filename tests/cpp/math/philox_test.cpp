#include "math/philox.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <set>

namespace recurra::math {
namespace {

using Words = std::array<unsigned, 4>;

Words words_of(const PhiloxBlock& block) { return std::to_array(block.word); }

// From Random123's kat_vectors, for philox4x32 with ten rounds.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_EQ(words_of(philox({{0, 0, 0, 0}}, 0)), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words_of(philox({{~0U, ~0U, ~0U, ~0U}}, ~0ULL)), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(words_of(philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0'a4093822)),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(DropoutMask, DependsOnTheLayerAndOnBothHalvesOfKeyAndElement) {
  std::set<Words> seen;
  for (const unsigned long long key : {0ULL, 1ULL, 1ULL << 32}) {
    for (const unsigned layer : {0U, 1U}) {
      for (const unsigned long long quad : {0ULL, 1ULL, 1ULL << 32}) {
        EXPECT_TRUE(seen.insert(words_of(DropoutMask::words(key, layer, quad))).second);
      }
    }
  }
}

TEST(DropoutMask, KeepsTheRightFractionAndTheMean) {
  constexpr int kElements = 200'000;
  for (const double probability : {0.01, 0.25, 0.5, 0.9}) {
    const auto mask = DropoutMask::of(probability);
    double kept = 0;
    for (int element = 0; element < kElements; ++element) {
      kept += mask.keeps(DropoutMask::words(7, 0, element / 4).word[element % 4]) ? 1 : 0;
    }
    EXPECT_NEAR(kept / kElements, 1 - probability, 4 * std::sqrt(probability * (1 - probability) / kElements));
    EXPECT_DOUBLE_EQ(mask.scale * (1 - probability), 1);
  }
}

TEST(DropoutMask, KeepsAllAtZeroAndNothingAtOne) {
  EXPECT_TRUE(DropoutMask::of(0).keeps(0));
  EXPECT_FALSE(DropoutMask::of(1).keeps(~0U));
  EXPECT_TRUE(std::isfinite(DropoutMask::of(1).scale));
}

}  // namespace
}  // namespace recurra::math
