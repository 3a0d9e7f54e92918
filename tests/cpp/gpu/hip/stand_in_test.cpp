// What can be shown of the stand-in without a GPU.
#include <gtest/gtest.h>

#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "backends/gpu/vendor/hip/compiler.hpp"
#include "gpu/helpers.hpp"
#include "gpu/hip/devices.hpp"
#include "gpu/suite.hpp"

namespace recurra::gpu::hip {
namespace {

TEST(StandIn, CompilesThePortableKernelsForAnNvidiaGpu) {
  if (const std::string missing = error_of(cuda::nvrtc); !missing.empty()) GTEST_SKIP() << missing;
  const Variable rocm("ROCM_PATH", RECURRA_STAND_IN_FOLDER);
  const Variable target("RECURRA_STAND_IN_TARGET", "sm_90");
  for (const char* architecture : {"gfx942", "gfx1100"}) {
    Problem problem = layer(CellKind::lstm, DataType::float16, 45, 3);
    problem.backend = "grid";
    const auto choice = best(problem, {amd_device(architecture), {}}, Pass::backward);
    const Compiler::Result result = make_compiler()->compile(choice->sources().front(), architecture);
    const std::string binary(reinterpret_cast<const char*>(result.binary.data()), result.binary.size());
    EXPECT_TRUE(contains(binary, ".nv.info.recurra_grid_lstm_backward"));
  }
}

}  // namespace
}  // namespace recurra::gpu::hip
