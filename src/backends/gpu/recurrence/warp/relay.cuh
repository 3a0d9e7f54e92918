// How a cluster with a layer in each block passes outputs from layer to layer. The producer warps do it, a burst at a
// time, from each tick's record to the same tick's in the next block.
#pragma once

#include "backends/gpu/recurrence/warp/schedule.cuh"

namespace recurra::gpu::warp {

template <Layout L>
class Relay {
  static constexpr Tiling S = L.tiling;
  static constexpr int kRowLanes = kLanes / S.burst;
  static constexpr int kVectors = L.relayed_bytes() / 16;
  static constexpr int kOnward = L.forward ? 1 : -1;
  static constexpr int kFeed = L.feed_offset();
  static constexpr int kOutputs = L.outputs_offset();
  static constexpr int kSignals = L.signals_offset();

 public:
  // All threads call it, before any other use.
  RECURRA_INLINE static void open() {
    if (thread_index() == 0) {
      initialize(&signals().landed);
      initialize(&signals().invited);
    }
    sync_cluster();
  }

  // Tells the block that feeds this one that the records of the next burst are free.
  RECURRA_INLINE static void invite() {
    if (!has(rank() - kOnward) || lane_index() != 0) return;
    expect_bytes(&signals().landed, S.burst * kVectors * 16);
    send(address_in(rank() - kOnward, &signals().invitation), address_in(rank() - kOnward, &signals().invited), 0U);
  }

  RECURRA_INLINE static void await(unsigned burst) {
    if (has(rank() - kOnward)) wait_for(&signals().landed, burst % 2);
  }

  RECURRA_INLINE static void pass_on(unsigned burst) {
    if (!has(rank() + kOnward)) return;
    if (lane_index() == 0) expect_bytes(&signals().invited, sizeof(unsigned));
    wait_for(&signals().invited, burst % 2);
    const unsigned char* record = record_of<L>(0, burst * S.burst + lane_index() / kRowLanes);
    const ClusterAddress feed = address_in(rank() + kOnward, record + kFeed);
    const ClusterAddress landed = address_in(rank() + kOnward, &signals().landed);
    for (int v = lane_index() % kRowLanes; v < kVectors; v += kRowLanes)
      send(feed + v * 16, landed, reinterpret_cast<const Words4*>(record + kOutputs)[v]);
  }

 private:
  // One of each is enough: a block invites a burst only once the last has landed, which took the last invitation.
  struct Signals {
    Mbarrier landed;
    Mbarrier invited;
    unsigned invitation;
  };
  static_assert(sizeof(Signals) <= kSignalBytes);

  RECURRA_INLINE static Signals& signals() { return *reinterpret_cast<Signals*>(shared_memory() + kSignals); }
  RECURRA_INLINE static int rank() { return Schedule<L>::level_of(0); }
  RECURRA_INLINE static bool has(int rank) { return rank >= 0 && rank < S.blocks; }
};

}  // namespace recurra::gpu::warp
