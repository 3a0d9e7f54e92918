// What the loader does about a kernel that turns out not to run.
#include <gtest/gtest.h>

#include <atomic>

#include "backends/gpu/jit/kernel_cache.hpp"
#include "backends/gpu/loader.hpp"
#include "backends/gpu/support/float32_gemm.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/helpers.hpp"
#include "support/buffer.hpp"

namespace recurra::gpu {
namespace {

enum class Fault {
  does_not_compile,
  spills,
  has_few_registers,
  cannot_launch,
  runs_out_of_memory,
  refuses_batched_gemms
};

class FaultyKernel final : public Kernel {
 public:
  explicit FaultyKernel(Fault fault) : fault_(fault) {}

  void launch(const LaunchShape& /*shape*/, const void* /*arguments*/, void* /*stream*/) const override { FAIL(); }
  [[nodiscard]] int resident(const LaunchShape& /*shape*/) const override {
    return fault_ == Fault::cannot_launch ? 0 : 1000;
  }
  [[nodiscard]] Usage usage() const override {
    return {fault_ == Fault::has_few_registers ? 32 : 255, fault_ == Fault::spills ? 400 : 0};
  }

 private:
  Fault fault_;
};

// An emulated H100 on which the kernels whose names have a certain part fail. It compiles none of those.
class FaultyDevice final : public Runtime, Compiler {
 public:
  // Caches know a runtime by its address, so none is ever destroyed.
  static FaultyDevice& make(Fault fault, std::string part) { return *new FaultyDevice(fault, std::move(part)); }

  [[nodiscard]] int attempts() const { return attempts_; }

  [[nodiscard]] const DeviceProperties& properties() const override { return sound_.properties(); }
  [[nodiscard]] const Compiler& compiler() const override { return *this; }
  void enter() const override { sound_.enter(); }
  void leave() const noexcept override { sound_.leave(); }
  [[nodiscard]] std::shared_ptr<const Gemm> plan(const GemmShape& shape) override {
    if (fault_ == Fault::refuses_batched_gemms && shape.repeats.count > 1) fail(ErrorKind::device, "no batched GEMM");
    return sound_.plan(shape);
  }
  void zero(void* memory, Index bytes, void* stream) const override { sound_.zero(memory, bytes, stream); }

  [[nodiscard]] std::unique_ptr<Kernel> load(const std::vector<std::byte>& binary, const std::string& name) override {
    if (!contains(name, part_.c_str())) return sound_.load(binary, name);
    if (fault_ == Fault::runs_out_of_memory) fail(ErrorKind::out_of_memory, "no room for ", name);
    return std::make_unique<FaultyKernel>(fault_);
  }

  [[nodiscard]] std::string identity() const override {
    return text(static_cast<int>(fault_), part_, sound_.compiler().identity());
  }
  [[nodiscard]] Result compile(const KernelSource& source, const std::string& architecture) const override {
    if (!contains(source.name, part_.c_str())) return sound_.compiler().compile(source, architecture);
    ++attempts_;
    if (fault_ == Fault::does_not_compile) fail(ErrorKind::device, source.name, " did not compile\nand a long log");
    return {{std::byte{1}}, ""};
  }

 private:
  FaultyDevice(Fault fault, std::string part) : fault_(fault), part_(std::move(part)) {}

  Runtime& sound_ = open_runtime(emulator::kHopper);
  Fault fault_;
  std::string part_;
  mutable std::atomic<int> attempts_ = 0;
};

// The planner gives it a cluster, whose producer warps hand their registers to the others. Only one family has one.
Problem problem() {
  return {.type = DataType::float16,
          .input = 512,
          .hidden = 1024,
          .projection = 256,
          .steps = 100,
          .batch = 8,
          .rows = 800,
          .device_kind = DeviceKind::gpu};
}

Stage::Explanation choice(Runtime& runtime, const Problem& problem) {
  return Loader(runtime, problem).stage(0).forward.explanation;
}

TEST(Fallback, TheNextCandidateRunsAndTheReportSaysWhy) {
  ASSERT_EQ(choice(open_runtime(emulator::kHopper), problem()).kernel, "cluster");
  for (const auto& [fault, cause] : {std::pair{Fault::does_not_compile, "did not compile"},
                                     {Fault::spills, "spills 400 bytes"},
                                     {Fault::cannot_launch, "the device refuses"}}) {
    const Stage::Explanation chosen = choice(FaultyDevice::make(fault, "_cluster_"), problem());
    EXPECT_EQ(chosen.kernel, "grid");
    EXPECT_PRED2(contains, chosen.reason, cause);
    EXPECT_FALSE(contains(chosen.reason, "log"));
  }
  EXPECT_PRED2(contains, choice(FaultyDevice::make(Fault::has_few_registers, "_cluster_"), problem()).reason,
               "too few registers");
}

TEST(Fallback, TriesFewOfAKindAndNoneTwice) {
  FaultyDevice& device = FaultyDevice::make(Fault::does_not_compile, "_cluster_");
  choice(device, problem());
  const int attempts = device.attempts();
  EXPECT_GE(attempts, 1);
  EXPECT_LE(attempts, 3);
  EXPECT_EQ(choice(device, problem()).kernel, "grid");
  EXPECT_EQ(device.attempts(), attempts);
}

TEST(Fallback, KeepsToAForcedStrategyAndEndsWithTheFirstCause) {
  Problem forced = problem();
  forced.backend = "cluster";
  EXPECT_PRED2(contains, error_of([&] { choice(FaultyDevice::make(Fault::does_not_compile, "_cluster_"), forced); }),
               "recurra_cluster_lstm_forward did not compile\nand a long log");
  EXPECT_PRED2(contains, error_of([&] { choice(FaultyDevice::make(Fault::cannot_launch, "_cluster_"), forced); }),
               "use 'auto'");
  EXPECT_PRED2(contains, error_of([&] { choice(FaultyDevice::make(Fault::does_not_compile, "_lstm_"), problem()); }),
               "recurra_cluster_lstm_forward did not compile");
}

TEST(Fallback, EndsAtOneLayerAtATimeWithPlainGemms) {
  for (const Direction direction : {Direction::forward, Direction::both}) {
    Problem stack = problem();
    stack.layers = 4;
    stack.direction = direction;
    stack.backend = "stepwise";
    const Loader loader(FaultyDevice::make(Fault::refuses_batched_gemms, "no kernel"), stack);
    EXPECT_EQ(loader.stage(0).forward.offer.layers, 1);
    EXPECT_PRED2(contains, loader.stage(3).forward.explanation.reason, "no batched GEMM");
  }
}

TEST(Fallback, TheLibraryStandsInForTheFloat32Gemm) {
  for (const Fault fault : {Fault::does_not_compile, Fault::cannot_launch}) {
    FaultyDevice& device = FaultyDevice::make(fault, "float32_gemm");
    const Entered entered(device);
    const std::array<float, 4> a = {1, 2, 3, 4};
    std::array<float, 4> c = {};
    const auto gemm = plan_float32_gemm(device, {2, 2, 2, {2}, {2}, 2});
    test::Buffer workspace(gemm->workspace_bytes());
    gemm->run(a.data(), a.data(), c.data(), false, workspace.data(), nullptr);
    EXPECT_EQ(c, (std::array<float, 4>{7, 10, 15, 22}));
  }
}

TEST(Fallback, AKernelThatFailedToCompileAheadIsTriedAgain) {
  FaultyDevice& device = FaultyDevice::make(Fault::does_not_compile, "probe");
  const std::array sources = {probe("Rounding")};
  const std::atomic<bool> stopped = false;
  compile_kernels(device, sources, 1, &stopped);
  EXPECT_EQ(device.attempts(), 1);
  EXPECT_FALSE(is_compiled(device, sources.front()));
}

// It may pass, and a plan must not depend on it.
TEST(Fallback, IsNotTakenForWantOfMemory) {
  EXPECT_PRED2(contains,
               error_of([] { choice(FaultyDevice::make(Fault::runs_out_of_memory, "_cluster_"), problem()); }),
               "no room");
}

}  // namespace
}  // namespace recurra::gpu
