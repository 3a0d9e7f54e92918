#include "backends/gpu/runtime.hpp"

namespace recurra::gpu {

Runtime& open_runtime(int /*device_index*/) { fail(ErrorKind::device, "this build has no CUDA runtime"); }

}  // namespace recurra::gpu
