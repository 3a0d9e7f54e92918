#include "backends/gpu/cuda/runtime.hpp"

namespace recurra::gpu {

Runtime& open_runtime(int device_index) { return cuda::open_device(device_index); }

}  // namespace recurra::gpu
