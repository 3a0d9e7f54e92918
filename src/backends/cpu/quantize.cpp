#include "backends/cpu/quantize.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/cpu.hpp"

namespace recurra::cpu {
namespace {

// Every instruction set converts alike.
Format<float> format_of(Precision precision) {
  const DataType sixteen = precision == Precision::float16 ? DataType::float16 : DataType::bfloat16;
  return kBaseline.single_precision(CellKind::tanh, precision == Precision::float32 ? DataType::float32 : sixteen)
      .stored;
}

// Levels that are `scale` apart, centred on a row's range. Zero is one of them, so that pruned weights stay zero.
struct Grid {
  Grid(float low, float high, float fraction)
      : scale(std::max((high / 255 - low / 255) * fraction, std::numeric_limits<float>::min())),
        zero_point(limited(-0.5F - (low / 2 + high / 2) / scale)) {}

  // Rounds to the nearest int8, in a way that vectorises.
  static float limited(float value) {
    constexpr float kRounder = 0x1.8p23F;
    return std::clamp((value + kRounder) - kRounder, -128.0F, 127.0F);
  }
  [[nodiscard]] float code(float value) const { return limited(value / scale + zero_point); }

  [[nodiscard]] float error(std::span<const float> row) const {
    return std::transform_reduce(row.begin(), row.end(), 0.0F, std::plus{},
                                 [&](float value) {
                                   const float miss = code(value) - zero_point - value / scale;
                                   return miss * miss;
                                 }) *
           (scale * scale);
  }

  float scale, zero_point;
};

// The grid that spans the row, or a slightly finer one if that fits it better.
Grid best_grid(std::span<const float> row) {
  constexpr int kTries = 16;
  constexpr float kFinest = 0.94F;
  float low = 0;
  float high = 0;
  for (const float value : row) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const auto grid = [&](int attempt) {
    return Grid(low, high, std::lerp(1.0F, kFinest, static_cast<float>(attempt) / kTries));
  };
  Grid best = grid(0);
  float least = best.error(row);
  for (int attempt = 1; attempt < kTries; ++attempt) {
    if (const float error = grid(attempt).error(row); error < least) {
      least = error;
      best = grid(attempt);
    }
  }
  return best;
}

void check_within(std::span<const float> values, Precision precision) {
  constexpr float kPastFloat16 = 65520;
  for (const float value : values) {
    if (!std::isfinite(value)) {
      fail(ErrorKind::invalid_argument, "a weight is ", value, "; only finite ones can be quantized");
    }
    if (precision == Precision::float16 && std::abs(value) >= kPastFloat16) {
      fail(ErrorKind::invalid_argument, "a weight is ", value, ", which is too large for float16; use bfloat16");
    }
  }
}

void decode(const void* matrix, const Coding& coding, Index row, Index depth, float* to) {
  const void* const from = advance(matrix, row * depth * size_of(coding.precision));
  if (coding.precision != Precision::int8) {
    return format_of(coding.precision).load(from, depth, to);
  }
  std::transform(static_cast<const std::int8_t*>(from), static_cast<const std::int8_t*>(from) + depth, to,
                 [&](int code) { return coding.scales[row] * static_cast<float>(code - coding.zero_points[row]); });
}

// Deals a row's groups of terms to one lane of successive vectors.
template <Index Bytes>
void deal(const void* row, Index bytes, Index lanes, void* lane) {
  Index done = 0;
  for (; done + Bytes <= bytes; done += Bytes) {
    std::memcpy(advance(lane, done * lanes), advance(row, done), Bytes);
  }
  if (done < bytes) {
    std::memcpy(advance(lane, done * lanes), advance(row, done), bytes - done);
  }
}

}  // namespace

QuantizedMatrix quantize(const float* matrix, Index rows, Index depth, Precision precision) {
  QuantizedMatrix result = {precision, std::vector<std::byte>(rows * depth * size_of(precision)), {}, {}};
  check_within({matrix, static_cast<std::size_t>(rows * depth)}, precision);
  std::vector<float> padded(round_up(depth, kAlignment));
  for (Index row = 0; row < rows; ++row) {
    const std::span values(matrix + row * depth, depth);
    std::byte* const to = result.elements.data() + row * depth * size_of(precision);
    if (precision == Precision::int8) {
      const Grid grid = best_grid(values);
      std::ranges::transform(values, to, [&](float value) { return std::byte(static_cast<int>(grid.code(value))); });
      result.scales.push_back(grid.scale);
      result.zero_points.push_back(static_cast<std::int8_t>(grid.zero_point));
    } else {
      std::ranges::copy(values, padded.begin());
      format_of(precision).store(padded.data(), depth, to);
    }
  }
  return result;
}

Precision first_input_precision(Precision wanted, Index input, Index hidden) {
  return wanted == Precision::int8 && 4 * input <= hidden ? Precision::float16 : wanted;
}

void pack_column(const void* matrix, const Coding& coding, Range rows, Index depth, const Multiplier<float>& multiplier,
                 Index lanes, float* column) {
  std::fill_n(column, multiplier.column_size(depth, lanes), 0.0F);
  const bool integers = multiplier.precision == Precision::int8;
  const Index bytes = size_of(multiplier.precision);
  const Index lane_bytes = multiplier.group * bytes;
  std::vector<float> widened(round_up(depth, kAlignment));
  for (Index row = rows.first, lane = 0; row < rows.last; ++row, ++lane) {
    const void* terms = advance(matrix, row * depth * bytes);
    if (multiplier.precision != coding.precision) {
      decode(matrix, coding, row, depth, widened.data());
      terms = widened.data();
    }
    void* const to = advance(column + (integers ? ColumnHeader::vectors * lanes : 0), lane * lane_bytes);
    (lane_bytes == 4 ? deal<4> : deal<2>)(terms, depth * bytes, lanes, to);
    if (integers) {
      const auto* const codes = static_cast<const std::int8_t*>(terms);
      column[ColumnHeader::scale * lanes + lane] = coding.scales[row];
      column[ColumnHeader::zero_point * lanes + lane] = coding.zero_points[row];
      column[ColumnHeader::sum * lanes + lane] = static_cast<float>(std::accumulate(codes, codes + depth, 0));
    }
  }
}

}  // namespace recurra::cpu
