#include "backends/gpu/bare_exchange.hpp"

#include "backends/gpu/kernel_sources.hpp"
#include "backends/gpu/launching.hpp"

namespace recurra::gpu {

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
                 .shared_bytes = runtime.properties().shared_bytes,  // so that no two blocks share a multiprocessor
                 .cooperative = named == Strategy::grid},
                &arguments, stream);
}

}  // namespace recurra::gpu
