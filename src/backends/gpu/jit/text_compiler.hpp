// Compiles the embedded text of the kernels. NVRTC and hipRTC have one interface under two sets of names, and need
// neither a device nor a driver.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/common/library.hpp"
#include "backends/gpu/vendor/runtime.hpp"

namespace recurra::gpu {

struct DeviceHeader {
  std::string name;  // as device code includes it
  std::string text;
};

// Those that the build embedded. The device.cuh is that of the vendor whose folder has this name.
std::vector<DeviceHeader> device_headers(std::string_view vendor);

constexpr Status kCompilerOutOfMemory = 1;
constexpr Status kCompilerInvalidOption = 5;

struct CompilerLibrary {
  std::string version;  // with the library's name
  std::filesystem::path file;
  std::vector<std::string> options;
  std::vector<std::string> (*target_options)(const std::string& architecture);

  const char* (*describe)(Status);
  Status (*create)(Handle*, const char*, const char*, int, const char* const*, const char* const*);
  Status (*destroy)(Handle*);
  Status (*compile)(Handle, int, const char* const*);
  Status (*measure_log)(Handle, std::size_t*);
  Status (*read_log)(Handle, char*);
  Status (*measure_binary)(Handle, std::size_t*);
  Status (*read_binary)(Handle, char*);
};

// With RECURRA_KERNEL_DEADLINE=1 in the environment, every wait in the kernels that it compiles traps after about ten
// seconds.
std::unique_ptr<Compiler> make_text_compiler(CompilerLibrary library, std::vector<DeviceHeader> headers);

}  // namespace recurra::gpu
