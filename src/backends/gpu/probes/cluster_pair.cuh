// The bare exchange of a cluster, which only NVIDIA's GPUs have.
#pragma once

#include "backends/gpu/probes/bare_exchange.cuh"
#include "backends/gpu/recurrence/mma/cluster_exchange.cuh"

namespace recurra::gpu {

struct ClusterPair {
  RECURRA_INLINE explicit ClusterPair(void* /*memory*/) {
    exchange.open(2 * kExchangeThreads * sizeof(unsigned), kExchangeThreads * sizeof(unsigned));
    sync_cluster();
    exchange.begin();
  }

  RECURRA_INLINE unsigned swap(unsigned turn, unsigned value) const {
    const unsigned* place = reinterpret_cast<unsigned*>(shared_memory()) + turn % 2 * kExchangeThreads + thread_index();
    exchange.send_to(1 - static_cast<int>(block_index()), turn, place, value);
    exchange.receive(turn);
    return *place;
  }
  RECURRA_INLINE static void part() { sync_cluster(); }

  mma::ClusterExchange exchange;
};

}  // namespace recurra::gpu
