// hipRTC. It compiles the very text that AMD's compiler would get, after a prelude that supplies AMD's built-ins.
#include <string>
#include <vector>

#include "backends/gpu/jit/text_compiler.hpp"
#include "backends/gpu/vendor/cuda/libraries.hpp"
#include "gpu/hip/stand_in/stand_in.hpp"
#include "prelude.hpp"

namespace recurra::gpu::hip {
namespace {

using cuda::nvrtc;

// RECURRA_STAND_IN_TARGET spares a machine without a GPU from asking.
std::string real_architecture() {
  if (const char* given = setting("RECURRA_STAND_IN_TARGET", nullptr)) return given;
  int major = 0, minor = 0;
  CU(cuDeviceGetAttribute)(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  CU(cuDeviceGetAttribute)(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  return text("sm_", major, minor);
}

}  // namespace

// No real one has the major version zero, so the kernel cache keeps ours apart. The minor one follows the prelude.
RECURRA_EXPORT Status hiprtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>{}(kPrelude + real_architecture()) % 1'000'000);
  return kSuccess;
}

RECURRA_EXPORT Status hiprtcCreateProgram(Handle* program, const char* source, const char* name, int count,
                                          const char* const* headers, const char* const* names) {
  return nvrtc().nvrtcCreateProgram(program, text(kPrelude, source).c_str(), name, count, headers, names);
}

RECURRA_EXPORT Status hiprtcCompileProgram(Handle program, int count, const char* const* given) {
  const std::string target = "--gpu-architecture=" + real_architecture();
  std::vector<const char*> options = {target.c_str(), "-default-device", "--no-source-include", "-w"};
  for (const std::string_view option : std::vector(given, given + count)) {
    if (option.starts_with("-D") || option.starts_with("-std=")) {
      options.push_back(option.data());
    } else if (!option.starts_with("--offload-arch=gfx") && !option.starts_with("-O") && !option.starts_with("-R")) {
      return kCompilerInvalidOption;
    }
  }
  return nvrtc().nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
}

RECURRA_EXPORT const char* hiprtcGetErrorString(Status status) { return nvrtc().nvrtcGetErrorString(status); }
RECURRA_EXPORT Status hiprtcDestroyProgram(Handle* program) { return nvrtc().nvrtcDestroyProgram(program); }
RECURRA_EXPORT Status hiprtcGetProgramLogSize(Handle program, std::size_t* size) {
  return nvrtc().nvrtcGetProgramLogSize(program, size);
}
RECURRA_EXPORT Status hiprtcGetProgramLog(Handle program, char* log) {
  return nvrtc().nvrtcGetProgramLog(program, log);
}
RECURRA_EXPORT Status hiprtcGetCodeSize(Handle program, std::size_t* size) {
  return nvrtc().nvrtcGetCUBINSize(program, size);
}
RECURRA_EXPORT Status hiprtcGetCode(Handle program, char* code) { return nvrtc().nvrtcGetCUBIN(program, code); }

RECURRA_HIPRTC_FUNCTIONS(RECURRA_SAME_TYPE)

}  // namespace recurra::gpu::hip
