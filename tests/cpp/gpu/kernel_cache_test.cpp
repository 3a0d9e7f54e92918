#include "backends/gpu/jit/kernel_cache.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <fstream>
#include <functional>

#include "backends/gpu/jit/disk_cache.hpp"
#include "gpu/helpers.hpp"
#include "gpu/races.hpp"
#include "gpu/scratch.hpp"

namespace recurra::gpu {
namespace {

namespace fs = std::filesystem;

const KernelSource kSource = {"header.cuh", "name", "Type<1>"};
const KernelSource kOther = {"header.cuh", "name", "Type<2>"};

// Long enough that a write takes several system calls.
std::string program_of(const KernelSource& source, const std::string& architecture, const std::string& version) {
  return text(source.header, source.name, source.type, architecture, version, std::string(100'000, '.'));
}

struct PretendCompiler final : Compiler {
  [[nodiscard]] std::string identity() const override { return version; }
  [[nodiscard]] Result compile(const KernelSource& source, const std::string& architecture) const override {
    ++compilations;
    before_compiling();
    const std::string program = program_of(source, architecture, version);
    const auto bytes = std::as_bytes(std::span(program));
    return {{bytes.begin(), bytes.end()}, ""};
  }

  std::string version = "1";
  std::function<void()> before_compiling = [] {};
  mutable std::atomic<int> compilations = 0;
};

struct PretendKernel final : Kernel {
  void launch(const LaunchShape& /*shape*/, const void* /*arguments*/, void* /*stream*/) const override {}
  [[nodiscard]] int resident(const LaunchShape& /*shape*/) const override { return 0; }
  [[nodiscard]] Usage usage() const override { return {}; }

  std::string program;
};

struct PretendDevice final : Runtime {
  [[nodiscard]] const DeviceProperties& properties() const override { return described; }
  [[nodiscard]] const Compiler& compiler() const override { return *tool; }
  void enter() const override {}
  void leave() const noexcept override {}
  [[nodiscard]] std::shared_ptr<const Gemm> plan(const GemmShape& /*shape*/) override { return nullptr; }
  void zero(void* /*memory*/, Index /*bytes*/, void* /*stream*/) const override {}

  [[nodiscard]] std::unique_ptr<Kernel> load(const std::vector<std::byte>& binary,
                                             const std::string& /*name*/) override {
    if (std::exchange(full, false)) fail(ErrorKind::out_of_memory, "no room");
    ++loads;
    auto kernel = std::make_unique<PretendKernel>();
    kernel->program.assign(reinterpret_cast<const char*>(binary.data()), binary.size());
    return kernel;
  }

  const Kernel* kernel(const KernelSource& source = kSource) { return load_kernels(*this, {&source, 1})[0]; }
  [[nodiscard]] bool is_right(const Kernel* loaded, const KernelSource& source) const {
    return dynamic_cast<const PretendKernel&>(*loaded).program ==
           program_of(source, described.architecture, tool->version);
  }
  bool gets_right_kernel(const KernelSource& source = kSource) { return is_right(kernel(source), source); }

  DeviceProperties described = {.name = "pretend", .architecture = "sm_80"};
  PretendCompiler own_tool;
  PretendCompiler* tool = &own_tool;
  bool full = false;
  std::atomic<int> loads = 0;
};

// With a compiler of its own it shares only the disk with the others, as a device in a new process would.
PretendDevice& new_device() {
  static std::deque<PretendDevice> devices;
  return devices.emplace_back();
}

class KernelCache : public testing::Test {
 protected:
  [[nodiscard]] std::vector<fs::path> files() const { return {fs::directory_iterator(folder_), {}}; }

  // By a new process, which must get the right kernel.
  static int compilations_needed(const KernelSource& source = kSource) {
    PretendDevice& device = new_device();
    EXPECT_TRUE(device.gets_right_kernel(source));
    return device.tool->compilations;
  }

  Scratch scratch_;
  fs::path folder_ = scratch_.file("new/cache");
  Variable variable_{"RECURRA_CACHE_DIR", folder_.c_str()};
  PretendDevice& device_ = new_device();
};

TEST_F(KernelCache, ReturnsKernelsInOrderAndMakesEachOnce) {
  const Kernel* first = device_.kernel(kOther);
  const auto kernels = load_kernels(device_, std::vector{kSource, kOther, kSource});
  EXPECT_EQ(kernels, (std::vector{kernels[0], first, kernels[0]}));
  EXPECT_TRUE(device_.is_right(kernels[0], kSource));
  EXPECT_TRUE(device_.is_right(kernels[1], kOther));
  EXPECT_EQ(device_.tool->compilations, 2);
  EXPECT_EQ(device_.loads, 2);
}

TEST_F(KernelCache, DevicesShareABinaryButNotAKernel) {
  const Variable no_disk("RECURRA_CACHE_DIR", "/dev/null/cache");
  PretendDevice& second = new_device();
  second.tool = device_.tool;
  EXPECT_NE(device_.kernel(), second.kernel());
  EXPECT_EQ(second.loads, 1);
  EXPECT_EQ(device_.tool->compilations, 1);
}

TEST_F(KernelCache, ALaterProcessCompilesNothing) {
  EXPECT_EQ(compilations_needed(), 1);
  EXPECT_EQ(compilations_needed(), 0);
}

TEST_F(KernelCache, TheKeyCoversSourceCompilerAndArchitecture) {
  device_.kernel();
  EXPECT_EQ(compilations_needed({"other.cuh", kSource.name, kSource.type}), 1);
  EXPECT_EQ(compilations_needed({kSource.header, "other", kSource.type}), 1);
  EXPECT_EQ(compilations_needed(kOther), 1);
  PretendDevice& upgraded = new_device();
  upgraded.tool->version = "2";
  EXPECT_TRUE(upgraded.gets_right_kernel());
  PretendDevice& newer = new_device();
  newer.described.architecture = "sm_90a";
  newer.tool = device_.tool;
  EXPECT_TRUE(newer.gets_right_kernel());
}

TEST_F(KernelCache, ADamagedFileIsReplaced) {
  device_.kernel();
  const fs::path file = files().at(0);
  const std::uintmax_t size = fs::file_size(file);
  const auto expect_repair = [&] {
    EXPECT_EQ(compilations_needed(), 1);
    EXPECT_EQ(compilations_needed(), 0);
  };
  for (const std::uintmax_t new_size : {std::uintmax_t{0}, std::uintmax_t{8}, size - 1, size + 1}) {
    fs::resize_file(file, new_size);
    expect_repair();
  }
  std::fstream(file).seekp(5000).put('!');
  expect_repair();
  fs::remove_all(folder_);
  expect_repair();
}

TEST_F(KernelCache, AnotherKernelsFileIsNotTakenForIt) {
  device_.kernel();
  const fs::path own = files().at(0);
  fs::remove(own);
  device_.kernel(kOther);
  fs::rename(files().at(0), own);
  EXPECT_EQ(compilations_needed(), 1);
}

TEST_F(KernelCache, AFileThatCannotBeWrittenLeavesNothingBehind) {
  device_.kernel();
  const fs::path file = files().at(0);
  fs::remove(file);
  fs::create_directory(file);
  EXPECT_EQ(compilations_needed(), 1);
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(KernelCache, AReadOnlyCacheIsStillRead) {
  device_.kernel();
  fs::permissions(scratch_.file(""), fs::perms::group_exec | fs::perms::others_exec, fs::perm_options::add);
  fs::permissions(folder_, fs::perms::owner_write, fs::perm_options::remove);
  const auto as_a_user = [&] {
    // Root could write anyway.
    if (geteuid() == 0 && seteuid(65534) != 0) return false;
    return compilations_needed() == 0 && compilations_needed(kOther) == 1 && !HasFailure();
  };
  EXPECT_EQ(race_processes(1, as_a_user), 1);
  EXPECT_EQ(files().size(), 1U);
  fs::permissions(folder_, fs::perms::owner_write, fs::perm_options::add);
}

TEST_F(KernelCache, TheFolderComesFromTheEnvironment) {
  const Variable home("HOME", "/home/user");
  const Variable caches("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(cache_directory(), folder_);
  const Variable empty("RECURRA_CACHE_DIR", "");
  EXPECT_EQ(cache_directory(), "/caches/recurra");
  const Variable no_caches("XDG_CACHE_HOME", nullptr);
  EXPECT_EQ(cache_directory(), "/home/user/.cache/recurra");
  const Variable no_home("HOME", nullptr);
  EXPECT_EQ(compilations_needed(), 1);
  EXPECT_EQ(compilations_needed(), 1);
}

TEST_F(KernelCache, AFailureIsNotRemembered) {
  device_.tool->before_compiling = [] { fail(ErrorKind::out_of_memory, "not now"); };
  EXPECT_EQ(error_of([&] { load_kernels(device_, std::vector{kSource, kOther}); }), "not now");
  device_.tool->before_compiling = [] {};
  device_.full = true;
  EXPECT_EQ(error_of([&] { device_.kernel(); }), "no room");
  EXPECT_TRUE(device_.gets_right_kernel(kSource));
  EXPECT_TRUE(device_.gets_right_kernel(kOther));
}

TEST_F(KernelCache, KernelsAreCompiledSideBySide) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "needs two cores";
  device_.tool->before_compiling = [&] {
    for (int wait = 0; wait < 10'000 && device_.tool->compilations < 2; ++wait) usleep(1000);
    EXPECT_EQ(device_.tool->compilations, 2);
  };
  load_kernels(device_, std::vector{kSource, kOther});
}

TEST_F(KernelCache, RacingThreadsCompileAndLoadOnce) {
  device_.tool->before_compiling = [] { usleep(20'000); };
  const auto load_both = [&](int thread) {
    const auto sources = thread % 2 == 0 ? std::vector{kSource, kOther} : std::vector{kOther, kSource};
    const auto kernels = load_kernels(device_, sources);
    return device_.is_right(kernels[0], sources[0]) && device_.is_right(kernels[1], sources[1]);
  };
  EXPECT_EQ(race_threads(8, load_both), 8);
  EXPECT_EQ(device_.tool->compilations, 2);
  EXPECT_EQ(device_.loads, 2);
}

TEST_F(KernelCache, RacingProcessesLeaveWholeFiles) {
  constexpr int kKernels = 30;
  const auto source = [](int index) { return KernelSource{"header.cuh", "name", std::to_string(index)}; };
  const auto load_all = [&] {
    int right = 0;
    for (int index = 0; index < kKernels; ++index) right += device_.gets_right_kernel(source(index)) ? 1 : 0;
    return right == kKernels;
  };
  EXPECT_EQ(race_processes(6, load_all), 6);
  EXPECT_EQ(files().size(), kKernels);
  for (int index = 0; index < kKernels; ++index) EXPECT_EQ(compilations_needed(source(index)), 0);
}

}  // namespace
}  // namespace recurra::gpu
