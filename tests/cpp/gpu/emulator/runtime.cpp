#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "gpu/cuda/devices.hpp"
#include "gpu/emulator/device.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/hip/devices.hpp"

namespace recurra::gpu::emulator {
namespace {

thread_local std::vector<int> entered;
thread_local std::vector<Work>* recorded = nullptr;

std::atomic<std::uint64_t>& seed_in_use() {
  const char* given = std::getenv("RECURRA_EMULATOR_SEED");
  static std::atomic<std::uint64_t> value = given == nullptr ? 0 : std::stoull(given);
  return value;
}

DeviceProperties tiny_windows(DeviceProperties device) {
  device.window_bytes = 16 << 10;
  return device;
}

DeviceProperties slice_of(DeviceProperties device) {
  device.multiprocessors = 14;
  device.shared_bytes = 48 << 10;
  return device;
}

class EmulatedRuntime final : public Runtime {
 public:
  EmulatedRuntime(int index, DeviceProperties properties) : device_{index, std::move(properties)} {}

  [[nodiscard]] const DeviceProperties& properties() const override { return device_.properties; }
  [[nodiscard]] const Compiler& compiler() const override { return host_compiler(); }

  void enter() const override { entered.push_back(device_.index); }
  // Ends the process if it has no matching enter().
  void leave() const noexcept override {
    device_.require_current("leave()");
    entered.pop_back();
  }

  [[nodiscard]] std::unique_ptr<Kernel> load(const std::vector<std::byte>& binary, const std::string& name) override {
    device_.require_current(name);
    return load_kernel(device_, binary, name);
  }

  [[nodiscard]] std::shared_ptr<const Gemm> plan(const GemmShape& shape) override {
    device_.require_current("product");
    return plan_gemm(device_, shape);
  }

  void zero(void* memory, Index bytes, void* stream) const override {
    device_.begin_work("zero", stream);
    if (bytes != 0) std::memset(memory, 0, narrow<std::size_t>(bytes, "the size to clear"));
  }

 private:
  Device device_;
};

}  // namespace

void set_seed(std::uint64_t seed) { seed_in_use() = seed; }
std::uint64_t seed() { return seed_in_use(); }

int current_device() { return entered.empty() ? -1 : entered.back(); }

Recording::Recording() { recorded = &work_; }
Recording::~Recording() { recorded = nullptr; }

void Device::require_current(const std::string& user) const {
  if (current_device() == index) return;
  fail(ErrorKind::device, user, " belongs to device ", index, ", but is used while ",
       current_device() < 0 ? "no device" : text("device ", current_device()), " is current");
}

void Device::begin_work(const std::string& name, void* stream) const {
  require_current(name);
  if (recorded != nullptr) recorded->push_back({index, name, stream});
}

}  // namespace recurra::gpu::emulator

recurra::gpu::Runtime& recurra::gpu::open_runtime(int device_index) {
  using namespace emulator;
  static std::array<EmulatedRuntime, 9> runtimes = {{
      {kHopper, nvidia_device(90)},
      {kSecondHopper, tiny_windows(nvidia_device(90))},
      {kAmpere, nvidia_device(80)},
      {kTuring, nvidia_device(75)},
      {kSlice, slice_of(nvidia_device(80))},
      {kMi250, amd_device("gfx90a")},
      {kMi300, amd_device("gfx942")},
      {kRadeon, tiny_windows(amd_device("gfx1100"))},
      {kPascal, nvidia_device(60)},
  }};
  if (device_index < 0 || device_index >= std::ssize(runtimes)) {
    fail(ErrorKind::invalid_argument, "the device index is ", device_index, "; the emulator has ", runtimes.size());
  }
  return runtimes[device_index];
}
