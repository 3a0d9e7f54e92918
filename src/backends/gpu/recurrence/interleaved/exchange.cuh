// How one lot's h goes from each warp of a team straight to every block. Its arrival is all that warps wait for.
//
// Rounds alternate between two sets. That is enough, because no warp can write to a set again before it has received
// what every reader of that set sent after reading it.
//
// In float32, a sequence's h travels as float16 under one scale, which stays from step to step. Every warp reads all of
// h, so all see alike when it has left the range. They then change the scale, and send the same h again.
#pragma once

#include "backends/gpu/recurrence/interleaved/slabs.cuh"
#include "backends/gpu/recurrence/interleaved/team.cuh"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::interleaved {

// A thread's addresses, for the first set of the first lot.
template <Tiling S>
struct Places {
  static constexpr int kPeers = kLanes / S.columns;  // that one store of a warp reaches

  unsigned char* written;   // its two sequences' h, among the warp's outgoing
  unsigned char* outgoing;  // the 16 bytes that it sends
  unsigned char* landing;   // of those
  unsigned char* operand;
  int first_peer = pinned(lane_index() / S.columns);
  bool leads = pinned(thread_index()) == 0;

  RECURRA_INLINE Places(int rank, int warp) {
    const auto place = [](int offset) { return pinned_in_shared(shared_memory() + offset); };
    const int lane = lane_index(), own = S.outgoing_at() + warp * kMostColumns * 16;
    written = place(own + Columns<S>::own(0) * 16 + lane / 4 * 2);
    outgoing = place(own + lane % S.columns * 16);
    landing = place(S.sets_at() + (rank * S.warps + warp) * S.h_pitch() + lane % S.columns * 16);
    operand = place(S.sets_at() + lane % 4 * S.h_pitch() + Columns<S>::read() * 16);
  }
};

template <class T, Tiling S>
class Exchange {
  using Number = Either<S.scaled(), Half, T>;
  static constexpr int kBlocks = S.blocks();
  static constexpr int kSetBytes = S.set_bytes();
  static constexpr int kPitch = S.h_pitch();
  // As float16's bits. A sequence's largest value should lie from the first up to the second.
  static constexpr unsigned kLeast = 0x4c00, kInfinity = 0x7c00;

 public:
  // `h_of` gives the h of each of this lane's cells. Each call is followed by one of receive(), and the last by
  // finish().
  template <class HOf>
  RECURRA_INLINE void send(const Places<S>& places, int lot, HOf h_of) const {
    constexpr int peers = Places<S>::kPeers;
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side)
      place_as<Number>(places.written + 16 * side) = narrowed(h_of(side), side);
    sync_warp();
    const Words4 packet = place_as<Words4>(places.outgoing);
    Mbarrier* arrivals = Team<S>::arrivals(lot, round_ % 2);
    RECURRA_UNROLL
    for (int start = 0; start < kBlocks; start += peers) {
      const int peer = start + places.first_peer;
      if ((peers * S.columns == kLanes && start + peers <= kBlocks) || peer < least(start + peers, kBlocks))
        gpu::send(address_in(peer, places.landing + set_at(lot)), address_in(peer, arrivals), packet);
    }
    if (places.leads) expect_bytes(arrivals, S.team_warps() * S.columns * 16);
    sync_warp();
  }

  RECURRA_INLINE void finish(int lot) const { wait_for(Team<S>::arrivals(lot, round_ % 2), round_ / 2 % 2); }

  // Multiplies the team's h.
  template <class HOf>
  RECURRA_INLINE auto receive(const Places<S>& places, int lot, const Slabs<T, S>& slabs, HOf h_of) {
    while (true) {
      const unsigned char* operands = settled_in_shared(places.operand + set_at(lot));
      finish(lot);
      ++round_;
      unsigned pair = 0;
      const auto sums = slabs.template multiply_by<false>([&](int slab) {
        const bool exists =
            Columns<S>::reads() && (4 * slab + 4 <= S.team_warps() || 4 * slab + lane_index() % 4 < S.team_warps());
        const Words4 words = exists ? place_as<const Words4>(operands + 4 * slab * kPitch) : Words4{};
        if constexpr (S.scaled()) {
          const unsigned own = larger_halves(larger_halves(words.x, words.y), larger_halves(words.z, words.w));
          pair = slab == 0 ? own : larger_halves(pair, own);
        }
        return words;
      });
      const unsigned largest = larger(pair & 0x7fff, pair >> 16 & 0x7fff);
      if (!S.scaled() || !any_lane(largest - 1 < kLeast - 1 || largest == kInfinity)) [[likely]]
        return sums;
      if (!rescale(largest)) return sums;
      send(places, lot, h_of);
    }
  }

  [[nodiscard]] RECURRA_INLINE float down(int side) const { return scales_[side].down_for_inputs(); }

 private:
  [[nodiscard]] RECURRA_INLINE int set_at(int lot) const { return 2 * lot * kSetBytes + round_ % 2 * kSetBytes; }

  // Only zero becomes zero, so that the faintest h shows.
  [[nodiscard]] RECURRA_INLINE Number narrowed(float h, int side) const {
    if constexpr (!S.scaled()) return rounded<Number>(h);
    const float scaled = h * scales_[side].up();
    return rounded<Number>(magnitude_of(scaled) < 0x1p-24F && h != 0 ? 0x1p-24F : scaled);
  }

  // `largest` is of the lane's quarter of the sequence that it read. Returns whether any scale has changed. No change
  // overshoots the range, and none helps a NaN.
  RECURRA_INLINE bool rescale(unsigned largest) {
    largest = larger(largest, shuffle(largest, lane_index() ^ 1));
    largest = larger(largest, shuffle(largest, lane_index() ^ 2));
    bool changed = false;
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side) {
      const unsigned own = shuffle(largest, (lane_index() % 4 * 2 + side) * 4);
      const int shift = own == kInfinity ? 10 : (own - 1 < kLeast - 1 ? static_cast<int>(own >> 10) - 28 : 0);
      changed |= scales_[side].shift(shift);
    }
    return any_lane(changed);
  }

  unsigned round_ = 0;
  Scale scales_[2] = {Scale(0x3f800000), Scale(0x3f800000)};
};

}  // namespace recurra::gpu::interleaved
