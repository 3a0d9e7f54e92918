#include "backends/gpu/gpu.hpp"

namespace recurra::gpu {

std::unique_ptr<Backend> make_backend(const Problem& /*problem*/) {
  fail(ErrorKind::unsupported, "this build has no GPU back end");
}

std::vector<std::string> strategy_names() { return {}; }

}  // namespace recurra::gpu
