#include "backends/gpu/probes/bare_exchange.hpp"

#include "backends/gpu/support/launching.hpp"
#include "backends/gpu/support/sources.hpp"

namespace recurra::gpu {

KernelSource exchange_source(Strategy strategy) {
  constexpr std::array<std::string_view, 3> pairs = {"BlockPair", "ClusterPair", "GridPair"};
  return source(strategy == Strategy::cluster ? "probes/cluster_pair" : "probes/bare_exchange", "bare_exchange",
                text("BareExchange<", pairs.at(static_cast<int>(strategy)), ">"));
}

void launch_bare_exchange(int device_index, std::string_view strategy, unsigned steps, void* memory, void* stream) {
  const auto named = static_cast<Strategy>(std::ranges::find(kStrategyNames, strategy) - kStrategyNames.begin());
  if (named >= Strategy::stepwise) fail(ErrorKind::invalid_argument, "'", strategy, "' is no resident strategy");
  Runtime& runtime = open_runtime(device_index);
  const Entered entered(runtime);
  const Kernel& kernel = load_kernel(runtime, exchange_source(named));
  const ExchangeArguments arguments = {memory, steps};
  runtime.zero(memory, kExchangeBytes, stream);
  kernel.launch({.blocks = named == Strategy::block ? 1U : 2U,
                 .threads = kExchangeThreads,
                 .cluster = named == Strategy::cluster ? 2 : 1,
                 .shared_bytes = runtime.properties().shared_bytes,  // so that no two blocks share an SM
                 .cooperative = named == Strategy::grid},
                &arguments, stream);
}

}  // namespace recurra::gpu
