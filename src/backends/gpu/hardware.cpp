#include "backends/gpu/hardware.hpp"

#include <map>
#include <mutex>

#include "backends/gpu/support/launching.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {
namespace {

// A cluster must fit within one GPC, and their sizes differ from chip to chip, so the device is asked.
Hardware survey(Runtime& runtime) {
  Hardware hardware = {runtime.properties(), {}};
  hardware.resident_clusters[1] = hardware.properties.multiprocessors;
  if (!hardware.properties.clusters) return hardware;
  const Entered entered(runtime);
  const Kernel& any_kernel = load_kernel(runtime, table_source());
  for (int size = 2; size <= kLargestCluster; ++size) {
    hardware.resident_clusters.at(size) = any_kernel.resident({.blocks = static_cast<unsigned>(size),
                                                               .threads = kElementwiseThreads,
                                                               .cluster = size,
                                                               .shared_bytes = hardware.properties.shared_bytes});
  }
  return hardware;
}

}  // namespace

const Hardware& hardware_of(Runtime& runtime) {
  static std::mutex mutex;
  static std::map<const Runtime*, Hardware> known;
  const std::lock_guard lock(mutex);
  const auto found = known.find(&runtime);
  return found != known.end() ? found->second : known.emplace(&runtime, survey(runtime)).first->second;
}

// Nothing says how a share of the SMs falls across GPCs, so no cluster is sure to fit in it.
Hardware share_of(Hardware whole, int multiprocessors) {
  if (multiprocessors > 0 && multiprocessors < whole.properties.multiprocessors) {
    whole.properties.multiprocessors = multiprocessors;
    whole.resident_clusters = {0, multiprocessors};
  }
  return whole;
}

}  // namespace recurra::gpu
