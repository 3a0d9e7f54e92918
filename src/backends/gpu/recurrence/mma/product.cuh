// One product of a step, shared by the consumer warps of a team's blocks:
//
//   publish    each warp writes the inputs that its cells made, one group of one sequence at a time
//   multiply   each warp multiplies them by its resident tiles, and writes partial sums
//   take       each cell adds up its own sums, always in the same order
//
// When gathering, the inputs cross between blocks; when reducing, the sums do. The other half stays within the block,
// behind a barrier. Steps alternate between two sets of buffers. That is enough, because no block can write to a set
// again before it has received something that every reader of that set sent after reading it.
#pragma once

#include "backends/gpu/recurrence/mma/cluster_exchange.cuh"
#include "backends/gpu/recurrence/mma/l2_exchange.cuh"
#include "backends/gpu/recurrence/mma/thread_coords.cuh"
#include "backends/gpu/recurrence/mma/weight_tiles.cuh"

namespace recurra::gpu::mma {

template <class T, ProductTiling P>
class TeamProduct {
  using Number = Operand<T, P.tiling.scaled>;
  using Tiles = WeightTiles<Number, P>;
  using Byte = unsigned char;
  static constexpr int kWarps = P.tiling.warps;
  static constexpr int kBlocks = P.tiling.blocks();
  static constexpr int kGroups = P.tiling.groups;
  static constexpr int kHiddenGroups = P.tiling.hidden_groups();
  static constexpr int kSequences = P.tiling.sequences;
  static constexpr int kRoundSequences = P.tiling.sequences_a_round();
  static constexpr int kInputs = P.input_gates();
  static constexpr int kOutputs = P.output_gates();
  static constexpr int kHeight = P.height();
  static constexpr int kWarpHeight = P.warp_height();
  static constexpr int kAddends = P.addends();
  static constexpr bool kGrid = P.tiling.grid;
  static constexpr bool kGathers = P.gathers();
  static constexpr bool kSendsInputs = P.sends_inputs();
  static constexpr bool kSendsSums = P.sends_sums();

  // A set is inputs[depth] with their scales, and sums[addend][row][sequence].
  static constexpr int kSets = P.sets();
  static constexpr int kSetBytes = P.set_bytes();
  static constexpr int kInputPitch = P.input_pitch();
  static constexpr int kSumPitch = P.sum_pitch();
  static constexpr int kAddendPitch = kGroups * kOutputs * kSumPitch;
  static constexpr int kFirstInput = P.sets_offset();
  static constexpr int kFirstScale = kFirstInput + P.tiling.halves() * kSequences * kInputBytes;
  static constexpr int kFirstSum = kFirstInput + P.input_bytes();

  // What one store of a warp can carry arrives sooner that way. More goes by the copy engine.
  static constexpr bool kSendsInBulk = !kGrid && kGroups * kInputPitch > kLanes * sizeof(Words4);

 public:
  // sync_cluster() and begin() must follow, before the first publish.
  RECURRA_INLINE TeamProduct(const PackedMatrix& matrix, int rank, int warp)
      : tiles_(matrix, rank, warp), ring_(matrix.ring, rank, warp), rank_(rank), warp_(warp) {
    find_places();
    if constexpr (kSendsInputs && !kGrid)
      cluster_.open(P.shared_offset, (P.spanning_groups - own_groups()) * kInputPitch);
    if constexpr (kSendsSums && !kGrid)
      cluster_.open(P.shared_offset, kAddends * own_groups() * kSequences * kLanes * 4);
    if constexpr (P.tiling.scaled) {
      RECURRA_UNROLL
      for (int g = 0; g < kOutputs; ++g) {
        output_scales_[g] = has_outputs() ? matrix.scales[(team_group() * kOutputs + g) * kLanes + lane_index()] : 0;
      }
    }
  }

  RECURRA_INLINE void begin() const {
    if constexpr (kBlocks > 1 && !kGrid) cluster_.begin();
  }

  // Every warp publishes each of its rounds once a turn.
  RECURRA_INLINE void publish(unsigned turn, int round, Values<float, kInputs> values) const {
    if (kGathers && !spans(team_group())) return;
    float up = 1;
    if constexpr (P.tiling.scaled) {
      unsigned largest = 0;
      RECURRA_UNROLL
      for (int g = 0; g < kInputs; ++g) largest = larger(largest, Scale::magnitude(values[g]));
      const Scale scale(warp_max(largest));
      up = scale.up();
      if (lane_index() < kInputs) as<float>(own_scale_, turn)[round * kRoundSequences] = scale.down_for_inputs();
    }
    RECURRA_UNROLL
    for (int g = 0; g < kInputs; ++g) {
      const Halves halves = P.tiling.split ? Halves::split(values[g] * up) : Halves{{values[g] * up}};
      RECURRA_UNROLL
      for (int half = 0; half < P.tiling.halves(); ++half) {
        *as<Number>(own_input_ + (half * kSequences + round * kRoundSequences) * kInputBytes + g * kInputPitch, turn) =
            rounded<Number>(halves.of[half]);
      }
    }
  }

  RECURRA_INLINE static void meet() { sync_first_warps<kWarps>(); }

  // Every consumer thread calls the next four once a turn, in this order. Where either wait is for this block alone,
  // any other barrier among all its consumer warps can stand in for it.
  //
  // A message costs by its number of packets, so the block's inputs travel together, a warp to each peer.
  RECURRA_INLINE void send_inputs(unsigned turn) const {
    if constexpr (kGrid) {
      sync_first_warps<kWarps>();
      ring_.post_slice(turn, reinterpret_cast<const unsigned*>(shared_memory() + kFirstInput));
    } else if constexpr (kSendsInputs) {
      if constexpr (kSendsInBulk) release_to_copies();
      sync_first_warps<kWarps>();
      const int bytes = own_groups() * kInputPitch;
      const Words4* slice = as<Words4>(slice_, turn);
      RECURRA_UNROLL
      for (int first = 1; first < kBlocks; first += kWarps) {
        if (first + kWarps > kBlocks && first + warp_ >= kBlocks) continue;
        const auto peer = static_cast<int>(static_cast<unsigned>(rank_ + first + warp_) % kBlocks);
        if constexpr (kSendsInBulk) {
          if (lane_index() == 0 && bytes > 0) cluster_.send_to(peer, turn, slice, slice, bytes);
        } else {
          if (lane_index() * 16 < bytes) cluster_.send_to(peer, turn, slice, Words4(*slice));
        }
      }
    }
  }

  RECURRA_INLINE void await_inputs(unsigned turn) const {
    if constexpr (kGrid && kGathers)
      ring_.collect_slices(turn, reinterpret_cast<unsigned*>(shared_memory() + kFirstInput));
    await<kSendsInputs && !kGrid>(turn);
  }

  RECURRA_INLINE void multiply_inputs(unsigned turn) const {
    tiles_.multiply_by(
        as<Byte>(inputs_, turn), P.tiling.scaled ? as<Byte>(scales_, turn) : nullptr,
        [&](int row, int column, const typename Tiles::Sums& sums) { deliver(turn, row, column, sums); });
  }

  // A meeting with the producers costs nothing here: it is the wait within the block, or fills that for the cluster.
  RECURRA_INLINE void await_sums(unsigned turn, bool with_producers = false) const {
    if constexpr (kGrid && !kGathers) ring_.collect_sums(turn, shared_memory() + kFirstSum);
    if (with_producers) ThreadCoords<P.tiling>::meet_block();
    if ((kSendsSums && !kGrid) || !with_producers) await<kSendsSums && !kGrid>(turn);
  }

  // Zero where the warp's group has no outputs.
  [[nodiscard]] RECURRA_INLINE Values<float, kOutputs> take(unsigned turn, int round) const {
    Values<float, kOutputs> result = {};
    if (!kGathers && !has_outputs()) return result;
    RECURRA_UNROLL
    for (int g = 0; g < kOutputs; ++g) {
      const float sum = add_up<0, kAddends>(own_sums_ + round * kRoundSequences * kSumBytes + g * kSumPitch, turn);
      result[g] = P.tiling.scaled ? sum * output_scales_[g] : sum;
    }
    return result;
  }

 private:
  // Works out this thread's addresses in the first set, once.
  RECURRA_INLINE void find_places() {
    const auto place = [](int offset) { return pinned_in_shared(shared_memory() + offset); };
    const int lane = lane_index();
    const int sequence = warp_ / kGroups;
    const int position = (kGathers ? team_group() : warp_ % kGroups) * kInputs;
    own_input_ = place(kFirstInput + position * kInputPitch + sequence * kInputBytes + lane * 2);
    own_sums_ = place(kFirstSum + warp_ % kGroups * kOutputs * kSumPitch + sequence * kSumBytes + lane * 4);
    if constexpr (kSendsInputs && !kGrid)
      slice_ = place(kFirstInput + rank_ * kGroups * kInputPitch + (kSendsInBulk ? 0 : lane * 16));

    // In a narrow tile the spare columns repeat the last sequence. Their sums are dropped.
    inputs_ = place(kFirstInput + tiles_.first_column() * kInputPitch + least(lane / 4, kSequences - 1) * kInputBytes +
                    lane % 4 * 16);
    const int first_sum =
        kSendsSums ? rank_ * kAddendPitch : tiles_.depth_index() * kAddendPitch + tiles_.first_row() * kSumPitch;
    if constexpr (kGathers || !kGrid) sums_ = place(kFirstSum + first_sum + lane % 4 * 2 * kSumBytes + lane / 4 * 16);
    if constexpr (P.tiling.scaled) {
      own_scale_ = place(kFirstScale + (position + lane % kInputs) * kInputPitch + sequence * 4);
      scales_ = place(kFirstScale + tiles_.first_column() * kInputPitch + least(lane % 4, (kSequences - 1) / 2) * 8);
    }
  }

  template <bool kFromCluster>
  RECURRA_INLINE void await(unsigned turn) const {
    if constexpr (kFromCluster) {
      cluster_.receive(turn);
    } else {
      sync_first_warps<kWarps>();
    }
  }

  RECURRA_INLINE void deliver(unsigned turn, int row, int column, const typename Tiles::Sums& sums) const {
    const auto block_row = static_cast<unsigned>(tiles_.first_row() + row);
    if (kHeight % kWarpHeight != 0 && block_row >= kHeight) return;
    RECURRA_UNROLL
    for (int e = 0; e < 2; ++e) {
      const int lowest = column * kColumns + e;
      if (lowest >= kSequences || (lowest + 6 >= kSequences && lowest + lane_index() % 4 * 2 >= kSequences)) continue;
      const Words4 four = {bits_of(sums[0][e]), bits_of(sums[0][2 + e]), bits_of(sums[1][e]), bits_of(sums[1][2 + e])};
      if constexpr (kSendsSums && kGrid) {
        ring_.post_sums(turn, static_cast<int>(block_row), lowest, four);
      } else if constexpr (kSendsSums) {
        cluster_.send_to(static_cast<int>(block_row / kGroups), turn,
                         as<Byte>(sums_ + lowest * kSumBytes + block_row % kGroups * kSumPitch, turn), four);
      } else {
        *as<Words4>(sums_ + lowest * kSumBytes + row * kSumPitch, turn) = four;
      }
    }
  }

  // Pairwise, which shortens the chain of additions.
  template <int kFirst, int kCount>
  RECURRA_INLINE static float add_up(Byte* sums, unsigned turn) {
    if constexpr (kCount == 1) {
      return *as<float>(sums + kFirst * kAddendPitch, turn);
    } else {
      return add_up<kFirst, kCount / 2>(sums, turn) + add_up<kFirst + kCount / 2, kCount - kCount / 2>(sums, turn);
    }
  }

  // Of the groups that span the team.
  [[nodiscard]] RECURRA_INLINE int own_groups() const {
    return P.spanning_groups == kBlocks * kGroups ? kGroups
                                                  : greatest(0, least(kGroups, P.spanning_groups - rank_ * kGroups));
  }
  RECURRA_INLINE static bool spans(int group) {
    return P.spanning_groups == kBlocks * kGroups || group < P.spanning_groups;
  }
  [[nodiscard]] RECURRA_INLINE int team_group() const { return rank_ * kGroups + warp_ % kGroups; }
  [[nodiscard]] RECURRA_INLINE bool has_outputs() const {
    return kGathers ? team_group() < kHiddenGroups : spans(team_group());
  }

  // A place of the first set, in the set of this turn.
  template <class Value>
  RECURRA_INLINE static Value* as(Byte* place, unsigned turn) {
    return reinterpret_cast<Value*>(place + turn % kSets * kSetBytes);
  }

  Tiles tiles_;
  ClusterExchange cluster_;  // of a cluster
  L2Exchange<P> ring_;       // of a grid
  int rank_;
  int warp_;
  Values<float, kOutputs> output_scales_ = {};
  Byte* own_input_ = nullptr;  // where this thread's cells write and read, in their first round
  Byte* own_scale_ = nullptr;
  Byte* own_sums_ = nullptr;
  Byte* slice_ = nullptr;   // the block's own inputs
  Byte* inputs_ = nullptr;  // where its products read and write, for the warp's first tile
  Byte* scales_ = nullptr;
  Byte* sums_ = nullptr;
};

}  // namespace recurra::gpu::mma
