#include "api/through_c.hpp"
#include "gpu/emulator/emulator.hpp"

namespace recurra::test {
namespace {

class EmulatedDevice final : public Device {
 public:
  [[nodiscard]] void* stream() const override { return &stream_; }

 private:
  mutable char stream_ = 0;
};

// The emulator rounds to TF32 when asked to, so this also holds the default to true float32.
TEST(CApi, EveryOptionAgreesWithTheReferenceOnTheGivenEmulatedDeviceAndStream) {
  EmulatedDevice device;
  const gpu::emulator::Recording recording;
  for (auto& [problem, batch] : every_option(DeviceKind::gpu)) {
    problem.device_index = gpu::emulator::kSecondHopper;
    EXPECT_TRUE(agrees_through_c(device, problem, batch));
  }
  ASSERT_FALSE(recording.work().empty());
  for (const gpu::emulator::Work& work : recording.work()) {
    ASSERT_EQ(work.device, gpu::emulator::kSecondHopper) << work.name;
    ASSERT_EQ(work.stream, device.stream()) << work.name;
  }
}

}  // namespace
}  // namespace recurra::test
