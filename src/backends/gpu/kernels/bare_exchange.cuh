// Two parties pass a count to each other, step after step, and do nothing else. No recurrence that exchanges its
// state in the same way has a shorter step.
#pragma once

#include "backends/gpu/kernels/mailbox.cuh"

namespace recurra::gpu {

// Two warps of a block.
struct BlockPair {
  RECURRA_INLINE explicit BlockPair(void* /*memory*/) {}

  RECURRA_INLINE unsigned swap(unsigned turn, unsigned value) const {
    unsigned* set = reinterpret_cast<unsigned*>(shared_memory()) + turn % 2 * kExchangeThreads;
    set[thread_index()] = value;
    sync_block();
    return set[thread_index() ^ kExchangeThreads / 2];
  }
  RECURRA_INLINE static void part() {}
};

// The two blocks of a cluster.
struct ClusterPair {
  RECURRA_INLINE explicit ClusterPair(void* /*memory*/) {
    mailbox.open(2 * kExchangeThreads * sizeof(unsigned), kExchangeThreads * sizeof(unsigned));
    sync_cluster();
    mailbox.begin();
  }

  RECURRA_INLINE unsigned swap(unsigned turn, unsigned value) const {
    const unsigned* place = reinterpret_cast<unsigned*>(shared_memory()) + turn % 2 * kExchangeThreads + thread_index();
    mailbox.send_to(1 - static_cast<int>(block_index()), turn, place, value);
    mailbox.receive(turn);
    return *place;
  }
  RECURRA_INLINE static void part() { sync_cluster(); }

  Mailbox mailbox;
};

// Two blocks of a cooperative launch. Each party has a line of the cache in each of two sets.
struct GridPair {
  RECURRA_INLINE explicit GridPair(void* memory) : lines(static_cast<Words4*>(memory) + 8) {}

  RECURRA_INLINE unsigned swap(unsigned turn, unsigned value) const {
    if (thread_index() != 0) return value;
    Words4* set = lines + turn % 2 * 16;
    post(set + block_index() * 8, {value, 0, 0, turn + 1});
    Words4 piece = {};
    poll_until([&] {
      peek_if(true, piece, set + (1 - block_index()) * 8);
      return piece.w == turn + 1;
    });
    return piece.x;
  }
  RECURRA_INLINE static void part() {}

  Words4* lines;
};

template <class Pair>
struct BareExchange {
  using Arguments = ExchangeArguments;
  static constexpr int threads = kExchangeThreads;

  RECURRA_INLINE static void run(const Arguments& arguments) {
    const Pair pair(arguments.memory);
    unsigned count = 0;
    for (unsigned turn = 0; turn < arguments.steps; ++turn) count = pair.swap(turn, count + 1);
    if (block_index() == 0 && thread_index() == 0) *static_cast<unsigned*>(arguments.memory) = count;
    pair.part();
  }
};

}  // namespace recurra::gpu
