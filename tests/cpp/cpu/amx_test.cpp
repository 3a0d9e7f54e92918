// Runs narrow_test.cpp on amx_stand_in.cpp.
#include "cpu/amx_stand_in.hpp"
#include "cpu/instruction_sets.hpp"

namespace recurra::test {
namespace {

bool can_run() { return cpu::instruction_sets().front() == "avx512" && cpu::kAmx.usable(); }

TEST(Amx, BothPassesOfALayerInBfloat16ReachTheTiles) {
  if (!can_run()) {
    GTEST_SKIP() << "the stand-in needs AVX-512 with VNNI and BF16";
  }
  Problem problem = {.type = DataType::bfloat16, .input = 64, .hidden = 64};
  EXPECT_TRUE(agrees(problem, Batch::dense(2, 32)));
  const Index forward = tile_products();
  problem.training = true;
  EXPECT_TRUE(agrees(problem, Batch::dense(2, 32)));
  EXPECT_EQ(forward, 2 * (64 / 16) * (256 / 16) * (64 / 32));
  EXPECT_EQ(tile_products() - forward, 3 * forward);
}

}  // namespace

std::vector<std::string> narrow_backends() { return std::vector<std::string>(can_run() ? 1 : 0, "avx512:amx"); }

}  // namespace recurra::test
