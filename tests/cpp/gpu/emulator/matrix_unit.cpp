#include "gpu/emulator/matrix_unit.hpp"

#include <array>

#include "gpu/emulator/numbers.hpp"
#include "gpu/emulator/processor.hpp"

namespace recurra::gpu::emulator {
namespace {

// With g = lane / 4 and t = lane % 4, and the lower index in a register's low half, PTX lays the matrices out as
//   a[r]    row g + 8 (r % 2), columns 2t + 8 (r / 2) and the next
//   b[r]    rows 2t + 8r and the next, column g
//   sum[r]  row g + 8 (r / 2), column 2t + r % 2
template <float (*widen)(unsigned short)>
void multiply(void* const* lanes) {
  std::array<std::array<float, 16>, 16> a;
  std::array<std::array<float, 8>, 16> b;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& fragments = *static_cast<const Fragments*>(lanes[lane]);
    const int g = lane / 4;
    for (int half = 0; half < 2; ++half) {
      const int k = 2 * (lane % 4) + half;
      for (int r = 0; r < 4; ++r) a[g + 8 * (r % 2)][k + 8 * (r / 2)] = widen(fragments.a[r] >> 16 * half);
      for (int r = 0; r < 2; ++r) b[k + 8 * r][g] = widen(fragments.b[r] >> 16 * half);
    }
  }

  for (int row = 0; row < 16; ++row) {
    std::array<float, 8> sums{};
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      static_cast<Fragments*>(lanes[row % 8 * 4 + column / 2])->sum[row / 8 * 2 + column % 2] += sums[column];
    }
  }
}

}  // namespace

void multiply_float16(void* const* lanes) { multiply<from_float16>(lanes); }
void multiply_bfloat16(void* const* lanes) { multiply<from_bfloat16>(lanes); }

}  // namespace recurra::gpu::emulator
