// How one lot's h goes from each warp of a team straight to every block. Its arrival is all that warps wait for.
//
// Rounds alternate between two sets. That is enough, because no warp can write to a set again before it has received
// what every reader of that set sent after reading it.
//
// In float32, a sequence's h travels as float16 under one scale, which stays from step to step. Every warp reads all of
// h, so all see alike when it has left the range. They then change the scale, and send the same h again. Neither cell
// lets h grow beyond 1, so most steps need only see that a few of its values are not faint.
#pragma once

#include "backends/gpu/recurrence/interleaved/slabs.cuh"
#include "backends/gpu/recurrence/interleaved/team.cuh"
#include "backends/gpu/support/scales.cuh"

namespace recurra::gpu::interleaved {

// A thread's addresses, for the first set of the first lot. It sends two units of the sequence that it reads.
template <Tiling S>
struct Places {
  // Where a sequence has two columns, each goes to a peer of its own.
  static constexpr int kPeers = 2 / S.sides();

  unsigned char* landing;
  unsigned char* operand;
  bool leads = pinned(thread_index()) == 0;

  RECURRA_INLINE static int copy() { return lane_index() / 4 % kPeers; }

  RECURRA_INLINE Places(int rank, int warp) {
    const auto place = [](int offset) {
      return pinned_in_shared(shared_memory() + S.sets_at() + Columns<S>::read() * 16 + offset);
    };
    landing = place((rank * S.warps + warp) * S.h_pitch() + lane_index() % 4 * 4);
    operand = place(lane_index() % 4 * S.h_pitch());
  }
};

template <class T, Tiling S>
class Exchange {
  using Number = Either<S.scaled(), Half, T>;
  static constexpr int kBlocks = S.blocks();
  static constexpr int kSetBytes = S.set_bytes();
  static constexpr int kPitch = S.h_pitch();
  // As float16's bits. A sequence's largest value should lie from the first up to infinity.
  static constexpr unsigned kLeast = 0x2000, kNearInfinity = 0x7800, kInfinity = 0x7c00;
  static constexpr unsigned kNotFaint = 0x60006000;  // a pair has one of these bits if either reaches kLeast

 public:
  // `h_of` gives the h of each of this lane's cells. Each call is followed by one of receive(), and the last by
  // finish().
  template <class HOf>
  RECURRA_INLINE void send(const Places<S>& places, int lot, HOf h_of) const {
    constexpr int peers = Places<S>::kPeers;
    const unsigned low = narrowed(h_of(0), 0).bits, high = peers == 1 ? narrowed(h_of(1), 1).bits : low;
    const unsigned pair = transposed_in_warp(low | high << 16);
    Mbarrier* arrivals = Team<S>::arrivals(lot, round_ % 2);
    if (!Columns<S>::is_spare()) {
      RECURRA_UNROLL
      for (int i = 0; i < kBlocks; i += peers) {
        const int peer = i + Places<S>::copy();
        if (i + peers <= kBlocks || peer < kBlocks)
          gpu::send(address_in(peer, places.landing + set_at(lot)), address_in(peer, arrivals), pair);
      }
    }
    if (places.leads) expect_bytes(arrivals, S.team_warps() * S.columns * 16);
    sync_warp();
  }

  RECURRA_INLINE void finish(int lot) const { wait_for(Team<S>::arrivals(lot, round_ % 2), round_ / 2 % 2); }

  // Multiplies the team's h. `counts` says whether any cell uses the product of the sequence that this lane reads.
  template <class HOf>
  RECURRA_INLINE auto receive(const Places<S>& places, int lot, const Slabs<T, S>& slabs, bool counts, HOf h_of) {
    while (true) {
      const unsigned char* operands = settled_in_shared(places.operand + set_at(lot));
      const auto operand_of = [&](int slab) {
        return exists(slab) ? place_as<const Words4>(operands + 4 * slab * kPitch) : Words4{};
      };
      finish(lot);
      ++round_;
      const Words4 few = operand_of(0);
      const bool doubts =
          S.scaled() && any_lane(counts && exists(0) && ((few.x | few.y | few.z | few.w) & proof_) == 0);
      const auto sums = slabs.template multiply_by<false>(operand_of);
      if (!doubts) [[likely]]
        return sums;
      if (!rescale(largest_of(operand_of))) return sums;
      send(places, lot, h_of);
    }
  }

  [[nodiscard]] RECURRA_INLINE float down(int side) const { return scales_[side].down_for_inputs(); }

 private:
  [[nodiscard]] RECURRA_INLINE int set_at(int lot) const { return 2 * lot * kSetBytes + round_ % 2 * kSetBytes; }

  RECURRA_INLINE static bool exists(int slab) {
    return 4 * slab + 4 <= S.team_warps() || 4 * slab + lane_index() % 4 < S.team_warps();
  }

  // Only zero becomes zero, so that the faintest h shows.
  [[nodiscard]] RECURRA_INLINE Number narrowed(float h, int side) const {
    if constexpr (!S.scaled()) return rounded<Number>(h);
    const float scaled = h * scales_[side].up();
    return rounded<Number>(magnitude_of(scaled) < 0x1p-24F && h != 0 ? 0x1p-24F : scaled);
  }

  // Of the sequence that the lane reads.
  template <class OperandOf>
  RECURRA_INLINE static unsigned largest_of(OperandOf operand_of) {
    unsigned pair = 0;
    RECURRA_NO_UNROLL
    for (int slab = 0; slab < S.h_slabs(); ++slab) {
      const Words4 words = operand_of(slab);
      pair = larger_halves(pair, larger_halves(larger_halves(words.x, words.y), larger_halves(words.z, words.w)));
    }
    unsigned largest = larger(pair & 0x7fff, pair >> 16 & 0x7fff);
    largest = larger(largest, shuffle(largest, lane_index() ^ 1));
    return larger(largest, shuffle(largest, lane_index() ^ 2));
  }

  // Returns whether any scale has changed. A change stops at the first scale, which suits values up to 1. No other
  // overshoots the range, and none helps a NaN.
  RECURRA_INLINE bool rescale(unsigned largest) {
    bool changed = false, may_overflow = largest >= kNearInfinity;
    RECURRA_UNROLL
    for (int side = 0; side < S.sides(); ++side) {
      const unsigned own = shuffle(largest, (lane_index() % 4 * 2 + side) * 4);
      const int power = scales_[side].power(), down = static_cast<int>(own >> 10) - 28;
      int shift = 0;
      if (own == kInfinity) shift = power < 0 ? -power : 10;
      if (own > 0 && own < kLeast) shift = power > 0 && power + down < 0 ? -power : down;
      changed |= scales_[side].shift(shift);
      may_overflow |= power < 0;
    }
    changed = any_lane(changed);
    proof_ = any_lane(changed || may_overflow) ? 0 : kNotFaint;
    return changed;
  }

  unsigned round_ = 0;
  unsigned proof_ = 0;  // the bits that show a sequence to be in range; none, while it might overflow
  Scale scales_[2] = {Scale(0x3f800000), Scale(0x3f800000)};
};

}  // namespace recurra::gpu::interleaved
