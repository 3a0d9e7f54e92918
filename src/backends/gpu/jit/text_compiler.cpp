#include "backends/gpu/jit/text_compiler.hpp"

#include <cstdlib>

namespace recurra::gpu {
namespace {

class Program {
 public:
  Program(const CompilerLibrary& library, const KernelSource& source, const std::vector<DeviceHeader>& headers)
      : library_(library) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const DeviceHeader& header : headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    const std::string unit = "#include \"device.cuh\"\n" + source.unit();
    check(library_.create(&program_, unit.c_str(), (source.name + ".cu").c_str(), static_cast<int>(headers.size()),
                          texts.data(), names.data()),
          "create a program");
  }
  ~Program() { library_.destroy(&program_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] Status compile(const std::string& architecture) {
    const std::vector<std::string> target = library_.target_options(architecture);
    std::vector<const char*> options;
    options.reserve(target.size() + library_.options.size());
    for (const std::string& option : target) options.push_back(option.c_str());
    for (const std::string& option : library_.options) options.push_back(option.c_str());
    const Status status = library_.compile(program_, static_cast<int>(options.size()), options.data());
    if (status == kCompilerOutOfMemory) check(status, "compile a kernel");
    return status;
  }

  [[nodiscard]] std::string log() const {
    std::size_t size = 0;
    check(library_.measure_log(program_, &size), "measure its log");
    std::vector<char> log(size + 1);
    if (size > 0) check(library_.read_log(program_, log.data()), "return its log");
    return log.data();
  }

  [[nodiscard]] std::vector<std::byte> binary() const {
    std::size_t size = 0;
    check(library_.measure_binary(program_, &size), "measure a kernel");
    std::vector<std::byte> binary(size);
    check(library_.read_binary(program_, reinterpret_cast<char*>(binary.data())), "return a kernel");
    return binary;
  }

 private:
  void check(Status status, const char* action) const {
    if (status == kSuccess) return;
    report_failure(status == kCompilerOutOfMemory, library_.version.c_str(), action, library_.describe(status), status);
  }

  const CompilerLibrary& library_;
  Handle program_ = nullptr;
};

class TextCompiler final : public Compiler {
 public:
  TextCompiler(CompilerLibrary library, std::vector<DeviceHeader> headers)
      : library_(std::move(library)), headers_(std::move(headers)) {
    const char* deadline = std::getenv("RECURRA_KERNEL_DEADLINE");
    if (deadline != nullptr && std::string_view(deadline) == "1") {
      library_.options.emplace_back("-DRECURRA_DEADLINE_CYCLES=20000000000");
    }
  }

  [[nodiscard]] std::string identity() const override {
    // Neither library tells its patch level; the size of its file stands in for that.
    std::error_code unknown;
    std::string identity = text(library_.version, ' ', std::to_string(file_size(library_.file, unknown)));
    for (const std::string& option : library_.options) identity.append(" ").append(option);
    for (const DeviceHeader& header : headers_) identity.append("\n").append(header.name + "\n").append(header.text);
    return identity;
  }

  [[nodiscard]] Result compile(const KernelSource& source, const std::string& architecture) const override {
    Program program(library_, source, headers_);
    const Status status = program.compile(architecture);
    if (status == kCompilerInvalidOption) {
      fail(ErrorKind::device, library_.version, " (", library_.file.string(), ") cannot compile for ", architecture,
           "; install a PyTorch or a toolkit that supports this GPU\n", program.log());
    }
    if (status != kSuccess) {
      fail(ErrorKind::device, library_.version, " could not compile ", source.type, " for ", architecture, ": ",
           library_.describe(status), '\n', program.log());
    }
    return {program.binary(), program.log()};
  }

 private:
  CompilerLibrary library_;
  std::vector<DeviceHeader> headers_;
};

}  // namespace

std::unique_ptr<Compiler> make_text_compiler(CompilerLibrary library, std::vector<DeviceHeader> headers) {
  return std::make_unique<TextCompiler>(std::move(library), std::move(headers));
}

}  // namespace recurra::gpu
