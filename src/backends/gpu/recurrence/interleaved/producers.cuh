// The warps that fill the stages, and that alone know how long sequences are and how far the layer below has come. They
// take whole steps by turns, so each has several steps' time for its reads.
#pragma once

#include "backends/gpu/recurrence/copies.cuh"
#include "backends/gpu/recurrence/interleaved/team.cuh"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::interleaved {

template <class Cell, class Unit, Tiling S>
class Producer {
  using T = typename Unit::Stored;
  using Byte = unsigned char;
  static constexpr int kSequences = S.sequences();
  static constexpr int kPitch = S.row_pitch();
  static constexpr int kRowsAt = S.notes_bytes();
  static constexpr int kFeaturesAt = S.features_at();
  static constexpr int kLine = 128;

 public:
  RECURRA_INLINE Producer(const RunArguments& arguments, const Team<S>& team, int warp)
      : arguments_(arguments), recurrence_(arguments.recurrence), team_(team), warp_(warp) {}

  // All threads of the block call it first. Spare columns take no steps, and the spare depth of x is zero.
  RECURRA_INLINE static void prepare(const RunArguments& arguments, const Team<S>& team) {
    static_assert(static_cast<int>(Entry::none) == 0);
    const auto* scales = reinterpret_cast<const Words4*>(team.packed(arguments) + S.feature_scales_at());
    for (int i = thread_index(); i < S.feature_scale_bytes() / 16; i += S.threads())
      reinterpret_cast<Words4*>(shared_memory() + kFeaturesAt)[i] = scales[i];
    for (int i = thread_index(); i < S.stages * S.stage_bytes() / 16; i += S.threads())
      reinterpret_cast<Words4*>(Team<S>::stage(0))[i] = {};
    sync_block();
  }

  RECURRA_INLINE void run() const {
    const StepRange& range = recurrence_.ranges[team_.plane];
    const unsigned sequence = team_.tile_start + lane_index();
    const int length = lane_index() < kSequences ? length_of(recurrence_.sequences, sequence) : 0;
    const bool feeds = S.layers > 1 && team_.plane + 1 < S.layers;
    RECURRA_NO_UNROLL
    for (unsigned turn = warp_; turn < team_.steps + (feeds ? S.stages : 0); turn += kProducerWarps) {
      const unsigned step = range.first_step + (range.reversed ? team_.steps - 1 - turn : turn);
      const Position at =
          Position::of(recurrence_.sequences, sequence, turn < team_.steps ? length : 0, step, range.reversed);
      const Entry entry = at.entry(recurrence_.sequences, range.reversed);
      if (S.fused() && !is_inner()) fetch_ahead(at.row);
      if (turn >= S.stages) {
        wait_for(Team<S>::emptied(turn), (turn / S.stages - 1) % 2);
        if (feeds && lane_index() == 0) count_up(counts_of(team_.index) + team_.rank);
      }
      if (turn >= team_.steps) continue;
      if (is_inner()) await_layer_below(turn);

      Byte* stage = Team<S>::stage(turn);
      if (lane_index() < kSequences) note(stage, lane_index()) = note_of(at.row, entry);
      sync_warp();
      fill(stage, at.row);
      arrive(Team<S>::filled(turn));
    }
    clear_padding();
  }

 private:
  [[nodiscard]] RECURRA_INLINE bool is_inner() const { return S.layers > 1 && team_.plane > 0; }
  RECURRA_INLINE static Note& note(Byte* stage, unsigned sequence) {
    return reinterpret_cast<Note*>(stage)[sequence / S.columns * kMostColumns + sequence % S.columns];
  }

  [[nodiscard]] RECURRA_INLINE Note note_of(int row, Entry entry) const {
    Note made = {entry, 0, {}};
    if (row == Position::none) return made;
    Unit::for_each_output(recurrence_, team_.plane, row, false,
                          [&](auto band, T* start) { made.starts[kBandIndex<Cell, decltype(band)>] = start; });
    return made;
  }

  [[nodiscard]] RECURRA_INLINE unsigned* counts_of(int team) const {
    return arguments_.counts + (1 + team * kProducerWarps + warp_) * kMostBlocks;
  }
  RECURRA_INLINE void await_layer_below(unsigned turn) const {
    const unsigned* counts = counts_of(team_.index - static_cast<int>(block_count() / (S.blocks() * S.layers)));
    poll_until([&] {
      return !any_lane(lane_index() < S.blocks() && read_count(counts + lane_index()) <= turn / kProducerWarps);
    });
  }

  // The blocks of a team read the same rows of x, so each asks for a share of their lines.
  RECURRA_INLINE void fetch_ahead(int row) const {
    if (row == Position::none) return;
    for (int at = team_.rank * kLine; at < S.input * S.element_bytes; at += S.blocks() * kLine)
      bring_to_cache(reinterpret_cast<const Byte*>(element<const T>(recurrence_.x, S.input, row, 0)) + at);
  }

  // Each lane has the row of its own sequence.
  RECURRA_INLINE void fill(Byte* stage, int row) const {
    if constexpr (!S.fused()) {
      copy<S.units(), S.gates, VectorFor<S.hidden * S.element_bytes>>(
          stage, row, least(S.units(), S.hidden - team_.rank * S.units()),
          [&](int at) { return element<const T>(recurrence_.terms, team_.plane, at, team_.rank * S.units()); });
    } else if constexpr (S.layers == 1 || (S.input == S.hidden && S.remainders_at() == 0)) {
      read_x<S.input, S.remainders_at()>(stage, row, is_inner() ? recurrence_.y.data[team_.plane - 1] : recurrence_.x);
    } else if (is_inner()) {
      read_x<S.hidden, 0>(stage, row, recurrence_.y.data[team_.plane - 1]);
    } else {
      read_x<S.input, S.remainders_at()>(stage, row, recurrence_.x);
    }
  }

  // In the widest vectors that the rows allow.
  template <int kWidth, int kRemaindersAt>
  RECURRA_INLINE void read_x(Byte* stage, int row, const void* x) const {
    const auto start = [&](int at) { return element<const T>(x, kWidth, at, 0); };
    const auto read = [&]<int kBytes>() {
      if constexpr (S.scaled()) {
        convert<kWidth, kRemaindersAt, kBytes == 16 ? 4 : 1>(stage, row, start);
      } else {
        copy<kWidth, 1, VectorFor<kBytes>>(stage, row, kWidth, start);
      }
    };
    constexpr int widest = sizeof(VectorFor<kWidth * S.element_bytes>);
    if (widest == S.element_bytes || reinterpret_cast<unsigned long long>(x) % widest == 0) {
      read.template operator()<widest>();
    } else {
      read.template operator()<S.element_bytes>();
    }
  }

  // A row has kParts parts, `hidden` apart, of which `width` values exist. They land kWidth apart.
  template <int kWidth, int kParts, class Vector, class Start>
  RECURRA_INLINE static void copy(Byte* stage, int own_row, int width, Start start) {
    constexpr unsigned units = sizeof(Vector) / sizeof(T), vectors = kWidth / units;
    RECURRA_NO_UNROLL
    for (unsigned first = 0; first < kSequences * vectors; first += kLanes) {
      const unsigned sequence = (first + lane_index()) / vectors, unit = (first + lane_index()) % vectors * units;
      const auto row = static_cast<int>(shuffle(own_row, static_cast<int>(sequence)));
      if (sequence >= kSequences || row == Position::none || static_cast<int>(unit) >= width) continue;
      T* to = reinterpret_cast<T*>(stage + kRowsAt + sequence * kPitch) + unit;
      RECURRA_UNROLL
      for (int part = 0; part < kParts; ++part) {
        start_copy(reinterpret_cast<Vector*>(to + part * kWidth),
                   reinterpret_cast<const Vector*>(start(row) + unit + part * S.hidden), true);
      }
    }
    commit_copies();
    await_copies<0>();
  }

  template <int kCount>
  struct alignas(4 * kCount) Floats {
    float of[kCount];
  };

  // From float32 to float16, under a scale for each row. Neighbouring lanes share a row, in vectors of kVector values.
  template <int kWidth, int kRemaindersAt, int kVector, class Start>
  RECURRA_INLINE static void convert(Byte* stage, int own_row, Start start) {
    constexpr int most_values = kVector > 1 ? 32 : 16;  // that a lane should hold
    constexpr int lanes = [] {
      int count = 1;
      while (count < kLanes && (count * most_values < kWidth || 2 * count * kSequences <= kLanes)) count *= 2;
      return count;
    }();
    constexpr int count = ceil_div(kWidth, lanes * kVector);
    const int first_feature = lane_index() % lanes * kVector;
    const auto exists = [&](int i) {
      return (i + 1) * lanes * kVector <= kWidth || first_feature + i * lanes * kVector < kWidth;
    };
    const auto* scales = reinterpret_cast<const Floats<kVector>*>(shared_memory() + kFeaturesAt) + lane_index() % lanes;

    RECURRA_NO_UNROLL
    for (int first = 0; first < kSequences; first += kLanes / lanes) {
      const int sequence = first + lane_index() / lanes;
      const auto row = static_cast<int>(shuffle(own_row, sequence));
      const bool wanted = sequence < kSequences && row != Position::none;
      const auto* from = reinterpret_cast<const Floats<kVector>*>(start(row) + first_feature);
      Floats<kVector> values[count] = {};
      RECURRA_UNROLL
      for (int i = 0; i < count; ++i) {
        if (wanted && exists(i)) values[i] = from[i * lanes];
      }
      unsigned largest = 0;
      RECURRA_UNROLL
      for (int i = 0; i < count; ++i) {
        const Floats<kVector> scale = exists(i) ? scales[i * lanes] : Floats<kVector>{};
        RECURRA_UNROLL
        for (int j = 0; j < kVector; ++j) largest = larger(largest, Scale::magnitude(values[i].of[j] *= scale.of[j]));
      }
      RECURRA_UNROLL
      for (int other = 1; other < lanes; other *= 2) largest = larger(largest, shuffle(largest, lane_index() ^ other));
      if (!wanted) continue;
      const Scale scale(largest);
      if (first_feature == 0) note(stage, sequence).down = scale.down_for_inputs();
      Half* to = reinterpret_cast<Half*>(stage + kRowsAt + sequence * kPitch) + first_feature;
      RECURRA_UNROLL
      for (int i = 0; i < count; ++i) {
        if (exists(i)) put<kRemaindersAt>(to + i * lanes * kVector, values[i], scale.up());
      }
    }
  }

  template <int kRemaindersAt, int kVector>
  RECURRA_INLINE static void put(Half* to, const Floats<kVector>& values, float up) {
    RECURRA_UNROLL
    for (int half = 0; half < (kRemaindersAt > 0 ? 2 : 1); ++half) {
      const auto value = [&](int i) {
        return kRemaindersAt > 0 ? Halves::split(values.of[i] * up).of[half] : values.of[i] * up;
      };
      if constexpr (kVector == 1) {
        to[half * kRemaindersAt] = rounded<Half>(value(0));
      } else {
        place_as<Floats<2>>(to + half * kRemaindersAt) = {
            {float_of(round_pair(Half{}, value(0), value(1))), float_of(round_pair(Half{}, value(2), value(3)))}};
      }
    }
  }

  RECURRA_INLINE void clear_padding() const {
    const int first = team_.rank * S.units(), end = least(first + S.units(), S.hidden);
    for (int sequence = warp_; sequence < kSequences; sequence += kProducerWarps) {
      const StepRange& range = recurrence_.ranges[team_.plane];
      for_each_padding_row(recurrence_.sequences, range, team_.tile_start + sequence, [&](int row) {
        Unit::for_each_output(recurrence_, team_.plane, row, true, [&](auto /*band*/, T* start) {
          for (int unit = first + lane_index(); unit < end; unit += kLanes) start[unit] = T{};
        });
      });
    }
  }

  const RunArguments& arguments_;
  const ForwardRecurrence& recurrence_;
  const Team<S>& team_;
  int warp_;
};

}  // namespace recurra::gpu::interleaved
