#include "backends/gpu/cuda/compiler.hpp"

#include <cstdlib>
#include <string_view>

#include "backends/gpu/cuda/libraries.hpp"

namespace recurra::gpu::cuda {
namespace {

class Program {
 public:
  Program(const KernelSource& source, const std::vector<DeviceHeader>& headers) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const DeviceHeader& header : headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    const std::string unit =
        text("#include \"", source.header, "\"\nRECURRA_KERNEL(", source.name, ", ", source.type, ")\n");
    nvrtc_.check(nvrtc_.nvrtcCreateProgram(&program_, unit.c_str(), (source.name + ".cu").c_str(),
                                           static_cast<int>(headers.size()), texts.data(), names.data()),
                 "create a program");
  }
  ~Program() { nvrtc_.nvrtcDestroyProgram(&program_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] Status compile(const std::vector<const char*>& options) {
    return nvrtc_.nvrtcCompileProgram(program_, static_cast<int>(options.size()), options.data());
  }

  [[nodiscard]] std::string log() const {
    std::size_t size = 0;
    nvrtc_.check(nvrtc_.nvrtcGetProgramLogSize(program_, &size), "measure its log");
    std::vector<char> log(size + 1);
    nvrtc_.check(nvrtc_.nvrtcGetProgramLog(program_, log.data()), "return its log");
    return log.data();
  }

  [[nodiscard]] std::vector<std::byte> cubin() const {
    std::size_t size = 0;
    nvrtc_.check(nvrtc_.nvrtcGetCUBINSize(program_, &size), "measure a kernel");
    std::vector<std::byte> cubin(size);
    nvrtc_.check(nvrtc_.nvrtcGetCUBIN(program_, reinterpret_cast<char*>(cubin.data())), "return a kernel");
    return cubin;
  }

 private:
  const Nvrtc& nvrtc_ = nvrtc();
  Handle program_ = nullptr;
};

std::vector<const char*> common_options() {
  std::vector<const char*> options = {"--std=c++20", "-default-device", "--no-source-include", "--ptxas-options=-v"};
  // NVRTC's own cache would store each kernel a second time, and a hit in it has no assembler's report.
  if (nvrtc().major >= 13) options.push_back("--no-cache");
  const char* deadline = std::getenv("RECURRA_KERNEL_DEADLINE");
  if (deadline != nullptr && std::string_view(deadline) == "1") {
    options.push_back("-DRECURRA_DEADLINE_CYCLES=20000000000");
  }
  return options;
}

std::string version() { return text("NVRTC ", nvrtc().major, '.', nvrtc().minor); }

class NvrtcCompiler final : public Compiler {
 public:
  explicit NvrtcCompiler(std::vector<DeviceHeader> headers) : headers_(std::move(headers)) {}

  [[nodiscard]] std::string identity() const override {
    // NVRTC does not tell its patch level; the size of its file stands in for that.
    std::error_code unknown;
    std::string identity = text(version(), ' ', std::to_string(std::filesystem::file_size(nvrtc().file, unknown)));
    for (const char* option : options_) identity.append(" ").append(option);
    for (const DeviceHeader& header : headers_) identity.append("\n").append(header.name + "\n").append(header.text);
    return identity;
  }

  [[nodiscard]] Result compile(const KernelSource& source, const std::string& architecture) const override {
    const std::string target = "--gpu-architecture=" + architecture;
    std::vector<const char*> options = options_;
    options.push_back(target.c_str());

    Program program(source, headers_);
    const Status status = program.compile(options);
    if (status == kNvrtcOutOfMemory) nvrtc().check(status, "compile a kernel");
    if (status == kNvrtcInvalidOption) {
      fail(ErrorKind::device, version(), " (", nvrtc().file.string(), ") cannot compile for ", architecture,
           "; install a PyTorch or CUDA toolkit that supports this GPU\n", program.log());
    }
    if (status != kSuccess) {
      fail(ErrorKind::device, version(), " could not compile ", source.type, " for ", architecture, ": ",
           nvrtc().nvrtcGetErrorString(status), '\n', program.log());
    }
    return {program.cubin(), program.log()};
  }

 private:
  std::vector<DeviceHeader> headers_;
  std::vector<const char*> options_ = common_options();
};

}  // namespace

std::unique_ptr<Compiler> make_compiler(std::vector<DeviceHeader> headers) {
  return std::make_unique<NvrtcCompiler>(std::move(headers));
}

}  // namespace recurra::gpu::cuda
