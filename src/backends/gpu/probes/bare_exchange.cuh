// Two parties pass a count to each other, step after step, and do nothing else. No recurrence that exchanges its
// state in the same way has a shorter step.
#pragma once

#include "backends/gpu/recurrence/word_ring.cuh"

namespace recurra::gpu {

// The two halves of a block.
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

// Two blocks of a cooperative launch. Each party has a line of the cache in each of two sets.
struct GridPair {
  static constexpr int line = 16;  // in words

  RECURRA_INLINE explicit GridPair(void* memory) : ring(static_cast<unsigned long long*>(memory) + line, 0) {}

  RECURRA_INLINE unsigned swap(unsigned turn, unsigned value) const {
    if (thread_index() != 0) return value;
    const int own = static_cast<int>(block_index()) * line;
    ring.send(turn, own, float_of(value));
    ring.receive<2 * line>(turn, line - own, 2 * line, [&](int /*place*/, float theirs) { value = bits_of(theirs); });
    return value;
  }
  RECURRA_INLINE static void part() {}

  WordRing<float, 2 * line> ring;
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
