// For each Format: how operands and weights are put into packets, and how a warp does a job with them. That ends in
// take(sequence, index, sums), where the index counts in units of `sums` along the job's rows.
#pragma once

#include "backends/gpu/scan/tiling.hpp"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::scan {

using Byte = unsigned char;

// The compiler then knows their range, and divides by shifting.
template <int kThreads>
RECURRA_INLINE int own_thread() {
  return static_cast<int>(static_cast<unsigned>(thread_index()) % kThreads);
}
RECURRA_INLINE int own_lane() { return own_thread<32>(); }

template <class V>
struct alignas(16) Numbers {
  V of[16 / sizeof(V)];

  RECURRA_INLINE void operator+=(const Numbers& other) {
    RECURRA_UNROLL
    for (unsigned i = 0; i < 16 / sizeof(V); ++i) of[i] += other.of[i];
  }
};

template <class V>
RECURRA_INLINE Words4 packet_of(const V* numbers) {
  if constexpr (sizeof(V) == 4) {
    return {bits_of(numbers[0]), bits_of(numbers[1]), bits_of(numbers[2]), bits_of(numbers[3])};
  } else {
    const unsigned long long first = bits_of(numbers[0]);
    const unsigned long long second = bits_of(numbers[1]);
    return {static_cast<unsigned>(first), static_cast<unsigned>(first >> 32), static_cast<unsigned>(second),
            static_cast<unsigned>(second >> 32)};
  }
}

template <class V>
RECURRA_INLINE Numbers<V> numbers_in(const Words4& packet) {
  if constexpr (sizeof(V) == 4) {
    return {{float_of(packet.x), float_of(packet.y), float_of(packet.z), float_of(packet.w)}};
  } else {
    return {{double_of(static_cast<unsigned long long>(packet.y) << 32 | packet.x),
             double_of(static_cast<unsigned long long>(packet.w) << 32 | packet.z)}};
  }
}

// A record's weights in shared memory, while they are packed.
template <class V>
struct Tile {
  const V* numbers;
  const unsigned* largest;  // magnitude of each row
  int pitch;

  RECURRA_INLINE V operator()(int row, int depth) const { return numbers[row * pitch + depth]; }
};

// A thread has a row, and its fragments are that row's packets.
template <class Real>
struct FmaJobs {
  using V = Real;
  static constexpr Format kFormat = sizeof(V) == 4 ? Format::float32 : Format::float64;
  static constexpr int kValues = packet_values(kFormat);

  RECURRA_INLINE static Words4 fragment(const Tile<V>& tile, int /*chunk*/, int number, int lane) {
    V numbers[kValues];
    for (int i = 0; i < kValues; ++i) numbers[i] = tile(lane, number * kValues + i);
    return packet_of(numbers);
  }

  template <int kChunk, int kSequences, int kPitch, class Fragments, class Take>
  RECURRA_INLINE static void run(Fragments fragments, const Byte* inputs, Take take) {
    constexpr int at_once = least(kSequences, 4);
    RECURRA_NO_UNROLL
    for (int first = 0; first < kSequences; first += at_once) {
      V sums[at_once][2] = {};
      RECURRA_UNROLL
      for (int packet = 0; packet < kChunk / kValues; ++packet) {
        const Numbers<V> weights = numbers_in<V>(fragments(packet));
        RECURRA_UNROLL
        for (int s = 0; s < at_once; ++s) {
          const auto row = place_as<const Numbers<V>>(inputs + least(first + s, kSequences - 1) * kPitch + packet * 16);
          RECURRA_UNROLL
          for (int i = 0; i < kValues; ++i) sums[s][i % 2] += weights.of[i] * row.of[i];
        }
      }
      RECURRA_UNROLL
      for (int s = 0; s < at_once; ++s) {
        if (first + s < kSequences) take(first + s, own_lane(), sums[s][0] + sums[s][1]);
      }
    }
  }
};

// Lane 4g + q has the rows from 4g on, and every fourth packet from q on. Four fragments go with four packets: for each
// half of a packet, the lane's first two rows and its last two. A packet has eight values, or the high and the low
// halves of four.
template <Format kOwnFormat, class Type = Half>
struct TensorJobs {
  using V = float;
  static constexpr Format kFormat = kOwnFormat;
  static constexpr int kValues = packet_values(kFormat);

  // The values are scaled already.
  RECURRA_INLINE static Words4 encoded(const float (&values)[kValues]) {
    float halves[8];
    RECURRA_UNROLL
    for (int i = 0; i < 8; ++i) halves[i] = kValues == 8 ? values[i % kValues] : Halves::split(values[i % 4]).of[i / 4];
    return {round_pair(Type{}, halves[0], halves[1]), round_pair(Type{}, halves[2], halves[3]),
            round_pair(Type{}, halves[4], halves[5]), round_pair(Type{}, halves[6], halves[7])};
  }

  RECURRA_INLINE static Words4 fragment(const Tile<V>& tile, int chunk, int number, int lane) {
    if (number == chunk / kValues) {
      float scales[4];
      for (int i = 0; i < 4; ++i) scales[i] = Scale(tile.largest[lane / 4 * 4 + i]).down_for_weights();
      return packet_of(scales);
    }
    Words4 rows[2];
    for (int i = 0; i < 2; ++i) {
      const int row = lane / 4 * 4 + number % 2 * 2 + i;
      float values[kValues];
      for (int k = 0; k < kValues; ++k)
        values[k] = tile(row, (number / 4 * 4 + lane % 4) * kValues + k) * Scale(tile.largest[row]).up();
      rows[i] = encoded(values);
    }
    return number % 4 < 2 ? Words4{rows[0].x, rows[1].x, rows[0].y, rows[1].y}
                          : Words4{rows[0].z, rows[1].z, rows[0].w, rows[1].w};
  }

  template <int kChunk, int kSequences, int kPitch, class Fragments, class Take>
  RECURRA_INLINE static void run(Fragments fragments, const Byte* inputs, Take take) {
    constexpr int packets = kChunk / kValues;
    constexpr int at_once = kSequences <= 8 ? 1 : 2;
    const int lane = own_lane();
    RECURRA_NO_UNROLL
    for (int first = 0; first < kSequences; first += 8 * at_once) {
      const Byte* rows[at_once];
      float scales[2 * at_once];
      RECURRA_UNROLL
      for (int n = 0; n < at_once; ++n)
        rows[n] = inputs + least(first + 8 * n + lane / 4, kSequences - 1) * kPitch + lane % 4 * 16;
      const auto sequence_of = [&](int i) { return first + i / 2 * 8 + lane % 4 * 2 + i % 2; };
      RECURRA_UNROLL
      for (int i = 0; i < 2 * at_once; ++i)
        scales[i] = place_as<const float>(inputs + least(sequence_of(i), kSequences - 1) * kPitch + packets * 16);
      float sums[at_once][2][4] = {};
      float others[at_once][2][4] = {};
      RECURRA_UNROLL
      for (int step = 0; step < packets; step += 4) {
        const Words4 a[4] = {fragments(step), fragments(step + 1), fragments(step + 2), fragments(step + 3)};
        RECURRA_UNROLL
        for (int n = 0; n < at_once; ++n) {
          const auto b = place_as<const Words4>(rows[n] + step * 16);
          RECURRA_UNROLL
          for (int m = 0; m < 2; ++m) add_products(sums[n][m], others[n][m], a[m], a[2 + m], b);
        }
      }
      const Numbers<float> row_scales = numbers_in<float>(fragments(packets));
      RECURRA_UNROLL
      for (int i = 0; i < 2 * at_once; ++i) {
        Numbers<float> four;
        RECURRA_UNROLL
        for (int row = 0; row < 4; ++row) {
          const int at = row % 2 * 2 + i % 2;
          four.of[row] = (sums[i / 2][row / 2][at] + others[i / 2][row / 2][at]) * scales[i] * row_scales.of[row];
        }
        if (sequence_of(i) < kSequences) take(sequence_of(i), lane / 4, four);
      }
    }
  }

 private:
  RECURRA_INLINE static void add_products(float (&sums)[4], float (&others)[4], const Words4& first,
                                          const Words4& second, const Words4& b) {
    if constexpr (kFormat == Format::rounded) {
      multiply(Type{}, sums, first, b.x, b.y);
      multiply(Type{}, others, second, b.z, b.w);
    } else {
      // A tensor core cuts its sums short where it should round them, so the large ones are added up outside.
      float highs[4] = {};
      multiply(Type{}, highs, first, b.x, b.y);
      multiply(Type{}, others, first, b.z, b.w);
      multiply(Type{}, others, second, b.x, b.y);
      RECURRA_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += highs[i];
    }
  }
};

template <Format kFormat>
using Jobs =
    Either<is_scaled(kFormat), TensorJobs<kFormat>, FmaJobs<Either<kFormat == Format::float64, double, float>>>;

}  // namespace recurra::gpu::scan
