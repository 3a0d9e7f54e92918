// How the blocks of a grid's team exchange a product's inputs or sums: through a ring of two sets in global memory.
//
// Everything travels in packets of 16 bytes, each written and read as one. The lowest bit of its last word, which is
// spare or the least of a float32 sum, is a tag that flips each time the ring comes round. So a packet says by itself
// whether it has arrived, whatever its values are, and no fence is needed. The ring starts as zeros.
#pragma once

#include "backends/gpu/recurrence/mma/tiling.hpp"
#include "backends/gpu/recurrence/mma/warps.cuh"

namespace recurra::gpu::mma {

template <ProductTiling P>
class L2Exchange {
  using Byte = unsigned char;
  static constexpr int kWarps = P.tiling.warps;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kBlocks = P.tiling.blocks();
  static constexpr int kSequences = P.tiling.sequences;
  static constexpr int kSetPackets = P.ring_packets();
  static constexpr int kPitch = P.ring_pitch();
  static constexpr int kSenders = P.senders();
  static constexpr int kInFlight = P.packets_in_flight();

  static constexpr int kSliceWords = P.slice_words();
  static constexpr int kSlicePackets = P.slice_packets();
  static constexpr int kInputWords = P.depth() * P.input_pitch() / 4;

  static constexpr int kColumns = P.sum_packets();
  static constexpr int kAddends = P.addends();

 public:
  // `memory` holds a ring for each team of the launch.
  RECURRA_INLINE L2Exchange(void* memory, int rank, int warp)
      : packets_(static_cast<Words4*>(memory) + block_index() / kBlocks * 2 * kSetPackets), rank_(rank), warp_(warp) {}

  // Gathering: a set is [block][packet], and packet p has the slice's words p, p + n and p + 2n of 3n.

  RECURRA_INLINE void post_slice(unsigned turn, const unsigned* inputs) const {
    if (kSenders < kBlocks && rank_ >= kSenders) return;
    RECURRA_UNROLL
    for (int first = 0; first < kSlicePackets; first += kThreads) {
      const int packet = first + thread_index();
      if (packet >= kSlicePackets) continue;
      unsigned words[3] = {};
      for_each_word(rank_, packet, [&](int i, int at) { words[i] = inputs[at]; });
      post(set_of(turn) + rank_ * kPitch + packet, {words[0], words[1], words[2], tag_of(turn)});
    }
  }

  // A warp takes every few blocks' slices.
  RECURRA_INLINE void collect_slices(unsigned turn, unsigned* inputs) const {
    constexpr int passes = ceil_div(kSlicePackets, kLanes);
    const auto sender = [&](int i) { return i / passes * kWarps + warp_; };
    const auto packet = [&](int i) { return i % passes * kLanes + lane_index(); };
    const auto wanted = [&](int i) {
      return sender(i) != rank_ && ((i / passes + 1) * kWarps <= kSenders || sender(i) < kSenders) &&
             ((i % passes + 1) * kLanes <= kSlicePackets || packet(i) < kSlicePackets);
    };
    const Words4* first = set_of(turn) + (warp_ * kPitch + lane_index());
    collect<ceil_div(kSenders, kWarps) * passes>(
        turn, wanted, [&](int i) { return first + (i / passes * kWarps * kPitch + i % passes * kLanes); },
        [&](int i, const Words4& value) {
          const unsigned words[3] = {value.x, value.y, value.z};
          if (wanted(i)) for_each_word(sender(i), packet(i), [&](int k, int at) { inputs[at] = words[k]; });
        });
  }

  // Reducing: a set is [block][group][sequence][packet], and a packet is the sums of four units.

  // For the sequence `lowest` + 2q and the units from 4g, in lane 4g + q.
  RECURRA_INLINE void post_sums(unsigned turn, int group, int lowest, Words4 four) const {
    four.w = (four.w & ~1U) | tag_of(turn);
    Words4* own = set_of(turn) + (rank_ * kPitch + lane_index() % 4 * 2 * kGroupPackets + lane_index() / 4);
    post(own + (group * kSequences + lowest) * kGroupPackets, four);
  }

  // A thread adds up one packet from every few blocks, in order, and leaves it among the product's addends.
  RECURRA_INLINE void collect_sums(unsigned turn, Byte* sums) const {
    RECURRA_UNROLL
    for (int first_job = 0; first_job < kColumns * kAddends; first_job += kThreads) {
      const int job = first_job + thread_index();
      const int column = job % kColumns;
      const int addend = job / kColumns;
      const bool exists = (first_job + kThreads <= kColumns * kAddends || addend < kAddends) &&
                          (kPitch == kBlocks * kColumns || rank_ * kColumns + column < kPitch);
      const Words4* first = set_of(turn) + (addend * kPitch + rank_ * kColumns + column);
      float total[4] = {};
      collect<ceil_div(kBlocks, kAddends)>(
          turn, [&](int i) { return exists && ((i + 1) * kAddends <= kBlocks || i * kAddends + addend < kBlocks); },
          [&](int i) { return first + i * kAddends * kPitch; },
          [&](int /*i*/, const Words4& value) {
            total[0] += float_of(value.x);
            total[1] += float_of(value.y);
            total[2] += float_of(value.z);
            total[3] += float_of(value.w & ~1U);
          });
      if (!exists) continue;
      *reinterpret_cast<Words4*>(sums + job / kGroupPackets * kSumBytes + job % kGroupPackets * 16) = {
          bits_of(total[0]), bits_of(total[1]), bits_of(total[2]), bits_of(total[3])};
    }
  }

 private:
  RECURRA_INLINE static unsigned tag_of(unsigned turn) { return ~turn / 2 % 2; }
  [[nodiscard]] RECURRA_INLINE Words4* set_of(unsigned turn) const { return packets_ + turn % 2 * kSetPackets; }

  // Calls function(word of the packet, word of the inputs). The last sender's slice may be short.
  template <class Function>
  RECURRA_INLINE static void for_each_word(int sender, int packet, Function function) {
    RECURRA_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int word = i * kSlicePackets + packet;
      const int at = sender * kSliceWords + word;
      if (((i + 1) * kSlicePackets <= kSliceWords || word < kSliceWords) &&
          (kSenders * kSliceWords == kInputWords || at < kInputWords)) {
        function(i, at);
      }
    }
  }

  // Calls use(i, packet) in order, for kCount packets that are read a few at a time. One that is not wanted is zeros.
  template <int kCount, class Wanted, class Place, class Use>
  RECURRA_INLINE static void collect(unsigned turn, Wanted wanted, Place place, Use use) {
    constexpr int batch = ceil_div(kCount, ceil_div(kCount, kInFlight));
    const unsigned tag = tag_of(turn);
    RECURRA_UNROLL
    for (int first = 0; first < kCount; first += batch) {
      Words4 packets[batch];
      const auto for_each = [&](auto function) {
        RECURRA_UNROLL
        for (int i = 0; i < batch; ++i) {
          if (first + i < kCount) function(first + i, packets[i]);
        }
      };
      for_each([&](int i, Words4& packet) { packet = {0, 0, 0, wanted(i) ? tag ^ 1 : tag}; });
      poll_until([&] {
        for_each([&](int i, Words4& packet) { peek_if(((packet.w ^ tag) & 1) != 0, packet, place(i)); });
        unsigned missing = 0;
        for_each([&](int /*i*/, Words4& packet) { missing |= packet.w ^ tag; });
        return !any_lane((missing & 1) != 0);
      });
      for_each(use);
    }
  }

  Words4* packets_;
  int rank_;
  int warp_;
};

}  // namespace recurra::gpu::mma
