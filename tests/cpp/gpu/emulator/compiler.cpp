#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <set>
#include <span>

#include "gpu/emulator/device.hpp"
#include "gpu/emulator/emulator.hpp"
#include "gpu/scratch.hpp"

namespace recurra::gpu::emulator {
namespace {

namespace fs = std::filesystem;

std::atomic<int> compiled = 0;

std::string read(const fs::path& file) { return text(std::ifstream(file, std::ios::binary).rdbuf()); }

// Returns whether the command succeeded.
bool run(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> words(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(ErrorKind::device, "could not run ", command[0], ": ", std::generic_category().message(error));
  int status = 0;
  return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

// Headers are read from the source tree, so a changed kernel needs no rebuild.
class HostCompiler final : public Compiler {
 public:
  HostCompiler() {
    command_ = {RECURRA_HOST_COMPILER,
                "-std=c++20",
                debugging() ? "-O0" : "-O1",
                debugging() ? "-g" : "-g0",
                "-fno-strict-aliasing",
                "-fno-exceptions",
                "-fno-rtti",
                "-fvisibility=hidden",
                "-fPIC",
                "-shared",
                "-fsanitize=alignment,bounds",
                "-fno-sanitize-recover=all",
                "-nostdlib",
                "-nostdinc",
                "-pipe"};
    const fs::path root = RECURRA_SOURCE_DIR;
    const fs::path emulator = root / "tests/cpp/gpu/emulator";
    for (const fs::path& folder : {root / "src", root / "tests/cpp"}) command_.push_back(text("-I", folder.string()));

    std::set<fs::path> headers = {emulator / "device.cuh",
                                  emulator / "amd/device.cuh",
                                  emulator / "entry.cuh",
                                  emulator / "numbers.hpp",
                                  emulator / "processor.hpp",

                                  root / "tests/cpp/gpu/hip/amd_builtins.cuh"};
    for (const char* folder : {"src/math", "src/backends/gpu", "tests/cpp/gpu/kernels"}) {
      for (const fs::path& file : fs::recursive_directory_iterator(root / folder)) {
        if (file.extension() == ".cuh" || file.extension() == ".hpp") headers.insert(file);
      }
    }
    identity_ = __VERSION__;
    for (const std::string& word : command_) identity_ += text(' ', word);
    for (const fs::path& header : headers) identity_ += text('\n', header, '\n', read(header));
  }

  [[nodiscard]] std::string identity() const override { return identity_; }

  [[nodiscard]] Result compile(const KernelSource& source, const std::string& architecture) const override {
    ++compiled;
    const Scratch scratch(debugging());
    std::ofstream(scratch.file("kernel.cpp")) << source.unit();
    std::vector<std::string> command = command_;
    command.push_back(
        text("-I" RECURRA_SOURCE_DIR "/tests/cpp/gpu/emulator", architecture.starts_with("gfx") ? "/amd" : ""));
    command.insert(command.end(), {scratch.file("kernel.cpp"), "-o", scratch.file("kernel.so"), "-lm", "-lc"});
    if (!run(command, scratch.file("log"))) {
      fail(ErrorKind::device, "could not compile ", source.type, ":\n", read(scratch.file("log")));
    }
    const std::string library = read(scratch.file("kernel.so"));
    const auto bytes = std::as_bytes(std::span(library));
    return {{bytes.begin(), bytes.end()}, read(scratch.file("log"))};
  }

 private:
  std::vector<std::string> command_;
  std::string identity_;
};

}  // namespace

int compilations() { return compiled; }

const Compiler& host_compiler() {
  static const HostCompiler compiler;
  return compiler;
}

bool debugging() { return std::getenv("RECURRA_EMULATOR_DEBUG") != nullptr; }

}  // namespace recurra::gpu::emulator
