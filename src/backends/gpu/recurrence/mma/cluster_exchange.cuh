// Counts what the blocks of a cluster send to one of them, a turn at a time. Turns count the steps from zero.
#pragma once

#include "backends/gpu/support/numbers.cuh"

namespace recurra::gpu::mma {

// Even and odd turns have their own Mbarrier, since a peer may be a turn ahead.
class ClusterExchange {
 public:
  // All threads call it, then sync_cluster(), then begin(). Only the first two need come before a peer's first send.
  RECURRA_INLINE void open(int shared_offset, int bytes_a_turn) {
    arrivals_ = reinterpret_cast<Mbarrier*>(pinned_in_shared(shared_memory() + shared_offset));
    bytes_ = bytes_a_turn;
    if (thread_index() != 0 || bytes_ == 0) return;
    initialize(arrivals(0));
    initialize(arrivals(1));
  }

  RECURRA_INLINE void begin() const {
    if (thread_index() != 0 || bytes_ == 0) return;
    expect_bytes(arrivals(0), bytes_);
    expect_bytes(arrivals(1), bytes_);
  }

  // Stores at the same `place` in the block of that rank.
  template <class... Content>
  RECURRA_INLINE void send_to(int rank, unsigned turn, const void* place, const Content&... content) const {
    send(address_in(rank, place), address_in(rank, arrivals(turn)), content...);
  }

  // With nothing to wait for, a phase would end as it began, and a slow warp could miss it.
  RECURRA_INLINE void receive(unsigned turn) const {
    if (bytes_ == 0) return;
    wait_for(arrivals(turn), turn / 2 % 2);
    if (thread_index() == 0) expect_bytes(arrivals(turn), bytes_);
  }

 private:
  [[nodiscard]] RECURRA_INLINE Mbarrier* arrivals(unsigned turn) const { return arrivals_ + turn % 2; }

  Mbarrier* arrivals_ = nullptr;
  int bytes_ = 0;
};

}  // namespace recurra::gpu::mma
