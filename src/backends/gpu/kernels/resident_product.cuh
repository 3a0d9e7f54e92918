// One product of a step, shared by the blocks of a cluster:
//
//   publish    each warp writes the inputs that its cells made, one group of one sequence at a time
//   multiply   each warp multiplies them by its resident tiles, and writes partial sums
//   take       each cell adds up its own sums, always in the same order
//
// When gathering, the inputs cross between blocks; when reducing, the sums do. The other half stays within the block,
// behind a block barrier. Steps alternate between two sets of buffers. That is enough, because no block can write to a
// set again before it has received something that every reader of that set sent after reading it.
#pragma once

#include "backends/gpu/kernels/resident_tiles.cuh"

namespace recurra::gpu {

template <class T, ProductTiling P>
class ResidentProduct {
  using Number = typename Operand<T>::Type;
  using Byte = unsigned char;
  static constexpr int kBlocks = P.tiling.blocks();
  static constexpr int kGroups = P.tiling.groups;
  static constexpr int kHiddenGroups = P.tiling.hidden_groups();
  static constexpr int kSequences = P.tiling.sequences;
  static constexpr int kRoundSequences = P.tiling.sequences_a_round();
  static constexpr int kInputs = P.input_gates();
  static constexpr int kOutputs = P.output_gates();
  static constexpr int kHeight = P.height();
  static constexpr int kDepth = P.depth();
  static constexpr int kWarpHeight = P.warp_height();
  static constexpr int kWarpDepth = P.warp_depth();
  static constexpr int kDepthWarps = P.depth_warps();
  static constexpr int kColumnTiles = P.column_tiles();
  static constexpr int kAddends = P.addends();
  static constexpr bool kGathers = P.gathers();
  static constexpr bool kSendsInputs = P.sends_inputs();
  static constexpr bool kSendsSums = P.sends_sums();

  // A set is inputs[depth] with their scales, and sums[addend][row][sequence].
  static constexpr int kSetBytes = P.set_bytes();
  static constexpr int kInputBytes = kLanes * sizeof(Number);
  static constexpr int kInputPitch = P.input_pitch();
  static constexpr int kSumPitch = P.sum_pitch();
  static constexpr int kAddendPitch = kGroups * kOutputs * kSumPitch;
  static constexpr int kFirstInput = P.sets_offset();
  static constexpr int kFirstScale = kFirstInput + kSequences * kInputBytes;
  static constexpr int kFirstSum = kFirstInput + P.input_bytes();
  static constexpr int kOutbox = kFirstSum + P.sum_bytes();
  static constexpr int kX = P.tiling.exchange;
  static constexpr bool kDirect = kSendsInputs && kX == 0;
  static constexpr bool kBulkSums = kSendsSums && kX == 2;

  // Two independent chains of products keep a tensor core busy; more would only cost registers.
  static constexpr int kColumnsAtOnce = least(kColumnTiles, 2);
  static constexpr int kRowsAtOnce = least(kWarpHeight, 2 / kColumnsAtOnce);
  // The tiles along the depth that share a scale.
  static constexpr int kRun = !P.scaled ? kWarpDepth : (kWarpDepth % kInputs == 0 ? kInputs : 1);

 public:
  // sync_cluster() must follow, before the first publish.
  RECURRA_INLINE ResidentProduct(const PackedMatrix& matrix, int rank, int warp)
      : tiles_(matrix, rank, warp), rank_(rank), warp_(warp), group_(warp % kGroups) {
    find_places(warp / kGroups);
    if constexpr (P.scaled) {
      RECURRA_UNROLL
      for (int g = 0; g < kOutputs; ++g) {
        output_scales_[g] = has_outputs() ? matrix.scales[(cluster_group() * kOutputs + g) * kLanes + lane_index()] : 0;
      }
    }
    if constexpr (kBlocks > 1) {
      if (thread_index() == 0) {
        RECURRA_UNROLL
        for (unsigned turn = 0; turn < 2; ++turn) {
          initialize(arrivals(turn));
          expect_bytes(arrivals(turn), expected_bytes());
        }
      }
    }
  }

  // Every warp publishes each of its rounds once a turn. Turns count the steps from zero.
  RECURRA_INLINE void publish(unsigned turn, int round, Values<float, kInputs> values) const {
    if (kGathers && !spans(cluster_group())) return;
    // Asked for first, so that it overlaps the search for the scale.
    float neighbour = 0;
    if constexpr (kDirect) neighbour = float_of(shuffle(bits_of(values[0]), lane_index() ^ 1));

    float up = 1;
    float down = 1;
    if constexpr (P.scaled) {
      unsigned largest = 0;
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) largest = larger(largest, Scale::magnitude(values[g]));
      const Scale scale(warp_max(largest));
      up = scale.up();
      down = scale.down_for_inputs();
    }

    Byte* const input = in_set(own_input_, turn) + round * kRoundSequences * kInputBytes;
    Byte* const scale = in_set(own_scale_, turn) + round * kRoundSequences * sizeof(float);
    if constexpr (kDirect) {
 // Each four lanes send the whole group to one block.
      const unsigned pair = round_pair(Number{}, values[0] * up, neighbour * up);
      const int first = lane_index() % 4 * 8;
      const Words4 eight = {shuffle(pair, first), shuffle(pair, first + 2), shuffle(pair, first + 4),
                            shuffle(pair, first + 6)};
      RECURRA_UNROLL
      for (int lowest = 0; lowest < kBlocks; lowest += 8) {
        const int rank = lowest + lane_index() / 4;
        if (lowest + 8 <= kBlocks || rank < kBlocks) send_to(rank, turn, input, eight);
      }
      if (P.scaled && lane_index() < kBlocks) send_to(lane_index(), turn, scale, bits_of(down));
    } else {
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) as<Number>(input + g * kInputPitch) = rounded<Number>(values[g] * up);
      if (P.scaled && lane_index() < kInputs) as<float>(scale) = down;
    }
  }

  RECURRA_INLINE void send_inputs(unsigned turn) const {
    if constexpr (kSendsInputs && !kDirect) {
      if constexpr (kX == 2) release_to_copies();
      sync_first_warps<P.tiling.warps>();
      const int bytes = own_groups() * kInputPitch;
      Byte* const slice = in_set(slice_, turn);
      RECURRA_UNROLL
      for (int first = 0; first < kBlocks - 1; first += P.tiling.warps) {
        if (first + P.tiling.warps > kBlocks - 1 && first + warp_ >= kBlocks - 1) continue;
        const int rank = static_cast<unsigned>(rank_ + 1 + first + warp_) % kBlocks;
        if constexpr (kX == 2) {
          if (lane_index() == 0 && bytes > 0) send(address_in(rank, slice), address_in(rank, arrivals(turn)), slice, bytes);
        } else {
          RECURRA_UNROLL
          for (int at = 0; at < kGroups * kInputPitch; at += 512) {
            if (at + lane_index() * 16 < bytes) send_to(rank, turn, slice + at, as<Words4>(slice + at));
          }
        }
      }
    }
  }

  // Every thread calls these three once a turn, in this order; `publish` comes before them, and `take` after.
  RECURRA_INLINE void await_inputs(unsigned turn) const {
    if constexpr (kSendsInputs) {
      receive(turn);
    } else {
      sync_first_warps<P.tiling.warps>();
    }
  }

  RECURRA_INLINE void multiply_inputs(unsigned turn) const {
    if (!tiles_.busy()) return;
    RECURRA_UNROLL
    for (int column = 0; column < kColumnTiles; column += kColumnsAtOnce) {
      RECURRA_UNROLL
      for (int row = 0; row < kWarpHeight; row += kRowsAtOnce) multiply_patch(turn, row, column); }
    if constexpr (kBulkSums) {
      release_to_copies();
      sync_warp();
      RECURRA_UNROLL
      for (int row = 0; row < kWarpHeight; ++row) {
        const unsigned group = tiles_.first_row() + row;
        Byte* const base = in_set(arrivals_, turn) - P.shared_offset;
        if (lane_index() == 0 && group < kHeight)
          send(address_in(group / kGroups, base + kFirstSum + rank_ * kAddendPitch + group % kGroups * kSumPitch),
               address_in(group / kGroups, arrivals(turn)), base + kOutbox + group * kSumPitch, kSumPitch);
      }
    }
  }

  RECURRA_INLINE void await_sums(unsigned turn) const {
    if constexpr (kSendsSums) {
      if (has_outputs()) receive(turn);
    } else {
      sync_first_warps<P.tiling.warps>();
    }
  }

  // Zero where the warp's group has no outputs.
  [[nodiscard]] RECURRA_INLINE Values<float, kOutputs> take(unsigned turn, int round) const {
    Values<float, kOutputs> result = {};
    if (!kGathers && !has_outputs()) return result;
    RECURRA_UNROLL
    for (int g = 0; g < kOutputs; ++g) {
      const float sum =
          add_up<0, kAddends>(in_set(own_sums_, turn) + round * kRoundSequences * kSumBytes + g * kSumPitch);
      result[g] = P.scaled ? sum * output_scales_[g] : sum;
    }
    return result;
  }

 private:
  using Sums = float[2][4];  // a lane's share of 32 outputs by 8 sequences
  struct alignas(8) Pair {
    float of[2];
  };

  // Works out this thread's addresses in the first set, once.
  RECURRA_INLINE void find_places(int sequence) {
    const auto place = [](int offset) { return pinned_in_shared(shared_memory() + offset); };
    const int lane = lane_index();
    const int position = (kGathers ? cluster_group() : group_) * kInputs;
    if constexpr (kBlocks > 1) arrivals_ = place(P.shared_offset);
    own_input_ = place(kFirstInput + position * kInputPitch + sequence * kInputBytes +
                       (kDirect ? lane % 4 * 16 : lane * 2));
    own_sums_ = place(kFirstSum + sequence * kSumBytes + group_ * kOutputs * kSumPitch + lane * 4);

    // In a narrow tile the spare columns repeat the last sequence. Their sums are dropped.
    inputs_ = place(kFirstInput + tiles_.first_column() * kInputPitch + least(lane / 4, kSequences - 1) * kInputBytes +
                    lane % 4 * 16);
    const int addend = kSendsSums ? rank_ : tiles_.depth_index();
    sums_ = place((kBulkSums ? kOutbox : kFirstSum + addend * kAddendPitch) + lane % 4 * 2 * kSumBytes + lane / 4 * 16 +
                  (kSendsSums && !kBulkSums ? 0 : tiles_.first_row() * kSumPitch));
    if constexpr (kSendsInputs && !kDirect) slice_ = place(kFirstInput + rank_ * kGroups * kInputPitch + (kX == 1 ? lane * 16 : 0));
    if constexpr (P.scaled) {
      own_scale_ = place(kFirstScale + (position + (kSendsInputs ? 0 : lane % kInputs)) * kInputPitch + sequence * 4);
      scales_ = place(kFirstScale + tiles_.first_column() * kInputPitch + lane % 4 * 8);
    }
  }

  // Pairwise, which shortens the chain of additions.
  template <int kFirst, int kCount>
  RECURRA_INLINE static float add_up(Byte* sums) {
    if constexpr (kCount == 1) {
      return as<float>(sums + kFirst * kAddendPitch);
    } else {
      return add_up<kFirst, kCount / 2>(sums) + add_up<kFirst + kCount / 2, kCount - kCount / 2>(sums);
    }
  }

  // Multiplies kRowsAtOnce rows of the warp's tiles by kColumnsAtOnce tiles of sequences.
  RECURRA_INLINE void multiply_patch(unsigned turn, int first_row, int first_column) const {
    const auto for_each_pair = [&](auto function) {
      RECURRA_UNROLL
      for (int i = 0; i < kRowsAtOnce * kColumnsAtOnce; ++i) {
        const int row = first_row + i / kColumnsAtOnce;
        const int column = first_column + i % kColumnsAtOnce;
        if (row < kWarpHeight && column < kColumnTiles) function(i, row, column);
      }
    };

    Sums totals[kRowsAtOnce * kColumnsAtOnce] = {};
    RECURRA_UNROLL
    for (int run = 0; run < kWarpDepth; run += kRun) {
      Sums sums[kRowsAtOnce * kColumnsAtOnce] = {};
      RECURRA_UNROLL
      for (int k = run; k < run + kRun; ++k) {
        for_each_pair([&](int i, int row, int column) {
          accumulate(
              sums[i], tiles_.at(row, k),
              as<Words4>(in_set(inputs_, turn) + within_depth(k) * kInputPitch + column * kColumns * kInputBytes));
        });
      }
      for_each_pair([&](int i, int /*row*/, int column) {
        Pair down = {{1, 1}};
        if constexpr (P.scaled)
          down = as<Pair>(in_set(scales_, turn) + within_depth(run) * kInputPitch + column * kColumns * 4);
        RECURRA_UNROLL
        for (int j = 0; j < 8; ++j) {
          const float addend = sums[i][j / 4][j % 4] * down.of[j % 2];
          totals[i][j / 4][j % 4] = run == 0 ? addend : totals[i][j / 4][j % 4] + addend;
        }
      });
    }
    for_each_pair([&](int i, int row, int column) { deliver(turn, row, column, totals[i]); });
  }

  RECURRA_INLINE static void accumulate(Sums& sums, const Tile& tile, const Words4 inputs) {
    multiply(Number{}, sums[0], tile.fragments[0], inputs.x, inputs.y);
    multiply(Number{}, sums[1], tile.fragments[2], inputs.x, inputs.y);
    multiply(Number{}, sums[0], tile.fragments[1], inputs.z, inputs.w);
    multiply(Number{}, sums[1], tile.fragments[3], inputs.z, inputs.w);
  }

  // Past the matrix's edge the tiles are zero, and the last inputs will do.
  [[nodiscard]] RECURRA_INLINE int within_depth(int k) const {
    return (kDepthWarps - 1) * kWarpDepth + k < kDepth ? k : least(k, kDepth - 1 - tiles_.first_column());
  }

  RECURRA_INLINE void deliver(unsigned turn, int row, int column, const Sums& sums) const {
    const int block_row = tiles_.first_row() + row;
    if (kHeight % kWarpHeight != 0 && block_row >= kHeight) return;
    RECURRA_UNROLL
    for (int e = 0; e < 2; ++e) {
      const int lowest = column * kColumns + e;
      if (lowest >= kSequences || (lowest + 6 >= kSequences && lowest + lane_index() % 4 * 2 >= kSequences)) continue;
      const Words4 four = {bits_of(sums[0][e]), bits_of(sums[0][2 + e]), bits_of(sums[1][e]), bits_of(sums[1][2 + e])};
      Byte* const place = in_set(sums_, turn) + lowest * kSumBytes;
      if constexpr (kSendsSums && !kBulkSums) {
 const auto group = static_cast<unsigned>(block_row);
        send_to(static_cast<int>(group / kGroups), turn, place + group % kGroups * kSumPitch, four);
      } else {
        as<Words4>(place + row * kSumPitch) = four;
      }
    }
  }

  template <class Value>
  RECURRA_INLINE void send_to(int rank, unsigned turn, const Byte* place, const Value& value) const {
    send(address_in(rank, place), address_in(rank, arrivals(turn)), value);
  }

  RECURRA_INLINE void receive(unsigned turn) const {
    wait_for(arrivals(turn), turn / 2 % 2);
    if (thread_index() == 0) expect_bytes(arrivals(turn), expected_bytes());
  }

  [[nodiscard]] RECURRA_INLINE int expected_bytes() const {
    if constexpr (kDirect) {
      return kDepth * kSequences * (kInputBytes + (P.scaled ? 4 : 0));
    } else if constexpr (kGathers) {
      return (kDepth - own_groups()) * kInputPitch;
    } else {
      return kAddends * kSequences * (kBulkSums ? kSumBytes : kLanes * 4) * own_groups();
    }
  }

  // Of those that span the cluster.
  [[nodiscard]] RECURRA_INLINE int own_groups() const {
    return P.spanning_groups == kBlocks * kGroups ? kGroups : greatest(0, least(kGroups, P.spanning_groups - rank_ * kGroups));
  }
  [[nodiscard]] RECURRA_INLINE int cluster_group() const { return rank_ * kGroups + group_; }
  RECURRA_INLINE static bool spans(int group) {
    return P.spanning_groups == kBlocks * kGroups || group < P.spanning_groups;
  }
  [[nodiscard]] RECURRA_INLINE bool has_outputs() const {
    return kGathers ? cluster_group() < kHiddenGroups : spans(cluster_group());
  }

  template <class Value>
  RECURRA_INLINE static Value& as(Byte* place) {
    return *reinterpret_cast<Value*>(place);
  }
  RECURRA_INLINE static Byte* in_set(Byte* place, unsigned turn) { return place + turn % 2 * kSetBytes; }
  [[nodiscard]] RECURRA_INLINE Arrivals* arrivals(unsigned turn) const { return &as<Arrivals>(arrivals_) + turn % 2; }

  ResidentTiles<P> tiles_;
  int rank_;
 int warp_;
  int group_;
  Values<float, kOutputs> output_scales_ = {};
  Byte* arrivals_ = nullptr;
  Byte* own_input_ = nullptr;  // where this thread's cells write and read, in their first round
  Byte* own_scale_ = nullptr;
  Byte* own_sums_ = nullptr;
  Byte* inputs_ = nullptr;  // where its products read and write, for the warp's first tile
  Byte* scales_ = nullptr;
  Byte* sums_ = nullptr;
  Byte* slice_ = nullptr;
};

}  // namespace recurra::gpu
