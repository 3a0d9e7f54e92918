#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "gpu/emulator/cluster.hpp"
#include "gpu/emulator/device.hpp"
#include "gpu/scratch.hpp"

namespace recurra::gpu::emulator {
namespace {

// A cluster lies within one group of multiprocessors. As on an H100, seven groups can hold a cluster of 16.
constexpr std::array kGroups = {18, 18, 18, 18, 16, 16, 16, 12};
constexpr int kLargestCluster = 16;

class EmulatedKernel final : public Kernel {
 public:
  EmulatedKernel(const Device& device, const EntryPoint& entry, std::string name)
      : device_(device), entry_(entry), name_(std::move(name)) {}

  void launch(const LaunchShape& shape, const void* arguments, void* stream) const override {
    device_.begin_work(name_, stream);
    if (resident(shape) == 0 || shape.blocks == 0 || shape.blocks >= 1U << 31 || shape.blocks % shape.cluster != 0 ||
        shape.planes == 0 || shape.planes > 65535 ||
        (shape.cooperative && Index{shape.blocks} * shape.planes > resident(shape))) {
      fail(ErrorKind::device, "cannot launch ", name_, " on ", shape.blocks, " x ", shape.planes, " blocks of ",
           shape.threads, " threads and ", shape.shared_bytes, " shared bytes, in clusters of ", shape.cluster);
    }
    const std::uint64_t order = seed();
    LaunchShape together = shape;
    if (shape.cooperative) together.cluster = static_cast<int>(shape.blocks);
    Cluster cluster(device_.properties, together, entry_, arguments, order);
    const Index in_plane = shape.blocks / together.cluster;
    const Index count = in_plane * shape.planes;
    for (Index turn = 0; turn < count; ++turn) {
      const Index index = order % 2 == 0 ? count - 1 - turn : turn;
      const std::string failure = cluster.run(index % in_plane * together.cluster, static_cast<int>(index / in_plane));
      if (!failure.empty()) fail(ErrorKind::device, name_, ", with seed ", order, ": ", failure);
    }
  }

  [[nodiscard]] int resident(const LaunchShape& shape) const override {
    device_.require_current(name_);
    const DeviceProperties& device = device_.properties;
    if (shape.threads < 1 || shape.threads > entry_.threads || shape.shared_bytes < 0 ||
        shape.shared_bytes > device.shared_bytes || shape.cluster < 1 ||
        shape.cluster > (device.clusters ? kLargestCluster : 1)) {
      return 0;
    }
    // A kernel is taken to use all of the registers that its thread count allows.
    const int by_registers = std::max(1, 256 / entry_.threads);
    const int by_memory = (device.shared_bytes + 1024) / (shape.shared_bytes + 1024);
    const int blocks = std::min({by_registers, by_memory, 32});
    if (shape.cluster == 1) return blocks * device.multiprocessors;
    int clusters = 0;
    for (const int group : kGroups) clusters += group < shape.cluster ? 0 : group * blocks / shape.cluster;
    return clusters;
  }

  [[nodiscard]] Usage usage() const override { return {.registers = 255}; }

 private:
  const Device& device_;
  const EntryPoint& entry_;
  std::string name_;
};

}  // namespace

std::unique_ptr<Kernel> load_kernel(const Device& device, const std::vector<std::byte>& binary,
                                    const std::string& name) {
  const Scratch scratch(debugging());
  const std::string file = scratch.file(name + ".so");
  std::ofstream(file, std::ios::binary).write(reinterpret_cast<const char*>(binary.data()), std::ssize(binary));
  void* library = dlopen(file.c_str(), RTLD_NOW);
  const void* entry = library == nullptr ? nullptr : dlsym(library, name.c_str());
  if (entry == nullptr) fail(ErrorKind::device, "could not load ", name, ": ", dlerror());
  return std::make_unique<EmulatedKernel>(device, *static_cast<const EntryPoint*>(entry), name);
}

}  // namespace recurra::gpu::emulator
