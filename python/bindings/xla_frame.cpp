#include "xla_frame.hpp"

#include <algorithm>
#include <array>

namespace recurra::xla {
namespace {

std::string_view view(const Text& text) { return {text.data, text.size}; }

Failure* failure(const CallFrame& frame, ErrorCode code, const char* message) {
  FailureArguments arguments{{sizeof(arguments), nullptr}, message, code};
  return frame.api->create_failure(&arguments);
}

}  // namespace

Frame::Frame(const CallFrame& frame)
    : frame_(frame), names_(attribute("buffers")), on_gpu_(attribute("platform") == "gpu") {}

std::string Frame::attribute(std::string_view name) const {
  const Attributes& all = frame_.attributes;
  for (Index index = 0; index < all.count; ++index) {
    if (view(*all.names[index]) == name && all.types[index] == AttributeType::text) {
      return std::string(view(*static_cast<const Text*>(all.values[index])));
    }
  }
  fail(ErrorKind::invalid_argument, "the call lacks the attribute ", name);
}

const Buffer* Frame::find(std::string_view name) const {
  const Index operands = frame_.operands.count;
  std::string_view rest = names_;
  for (Index index = 0; index < operands + frame_.results.count; ++index) {
    if (rest.substr(0, rest.find(' ')) == name) {
      return index < operands ? frame_.operands.items[index] : frame_.results.items[index - operands];
    }
    rest.remove_prefix(rest.find(' ') + 1);
  }
  return nullptr;
}

const Buffer& Frame::required(std::string_view name) const {
  const Buffer* buffer = find(name);
  if (buffer == nullptr) {
    fail(ErrorKind::invalid_argument, "the call lacks the buffer ", name);
  }
  return *buffer;
}

void Frame::check(Failure* failure, ErrorKind kind, const char* action) const {
  if (failure == nullptr) {
    return;
  }
  DestroyArguments arguments{{sizeof(arguments), nullptr}, failure};
  frame_.api->destroy_failure(&arguments);
  fail(kind, "XLA could not ", action);
}

int Frame::device() const {
  DeviceArguments arguments{{sizeof(arguments), nullptr}, frame_.context, 0};
  check(on_gpu_ ? frame_.api->get_device(&arguments) : nullptr, ErrorKind::device, "tell the device of a call");
  return arguments.device;
}

void* Frame::stream() const {
  StreamArguments arguments{{sizeof(arguments), nullptr}, frame_.context, nullptr};
  check(on_gpu_ ? frame_.api->get_stream(&arguments) : nullptr, ErrorKind::device, "tell the stream of a call");
  return arguments.stream;
}

Batch Frame::batch(Index steps, Index size) const {
  if (find("lengths") == nullptr || size == 0) {
    return Batch::dense(steps, size);
  }
  if (on_gpu_) {
    return Batch::padded_on_device(steps, size, data<const Index>("lengths"));
  }
  const auto* given = data<const std::int32_t>("lengths");
  std::vector<Index> lengths(size);
  std::transform(given, given + size, lengths.begin(),
                 [steps](Index length) { return std::clamp<Index>(length, 0, steps); });
  return Batch::padded(steps, lengths);
}

Workspace::Workspace(const Frame& frame, Index bytes) : frame_(frame), bytes_(bytes + kAlignment - kMostAlignment) {
  if (!frame.on_gpu()) {
    data_ = on_host_.emplace(bytes).data();
  } else if (bytes > 0) {
    AllocateArguments arguments{{sizeof(arguments), nullptr}, frame.frame_.context, bytes_, kMostAlignment, nullptr};
    frame.check(frame.frame_.api->allocate(&arguments), ErrorKind::out_of_memory,
                "allocate a recurrent layer's workspace");
    data_ = arguments.data;
  }
}

Workspace::~Workspace() {
  if (on_host_ || data_ == nullptr) {
    return;
  }
  FreeArguments arguments{{sizeof(arguments), nullptr}, frame_.frame_.context, bytes_, data_};
  if (Failure* failure = frame_.frame_.api->free(&arguments)) {
    DestroyArguments ignored{{sizeof(ignored), nullptr}, failure};
    frame_.frame_.api->destroy_failure(&ignored);
  }
}

DataType type_of(const Buffer& buffer) {
  switch (buffer.type) {
    case ElementType::float16:
      return DataType::float16;
    case ElementType::float32:
      return DataType::float32;
    case ElementType::float64:
      return DataType::float64;
    case ElementType::bfloat16:
      return DataType::bfloat16;
  }
  fail(ErrorKind::unsupported, "there are no kernels for XLA's type ", static_cast<int>(buffer.type));
}

Failure* handle(CallFrame* frame, void (*run)(const Frame&)) {
  // XLA first calls a handler to ask for its version.
  if (Extension* extension = frame->header.extension;
      extension != nullptr && extension->type == ExtensionType::metadata) {
    Metadata& metadata = *reinterpret_cast<MetadataExtension*>(extension)->metadata;
    metadata.version = {{sizeof(Version), nullptr}, kMajorVersion, kMinorVersion};
    metadata.traits = 0;
    return nullptr;
  }
  try {
    run(Frame(*frame));
    return nullptr;
  } catch (const Error& error) {
    constexpr std::array kCodes = {ErrorCode::invalid_argument, ErrorCode::unimplemented, ErrorCode::resource_exhausted,
                                   ErrorCode::internal};
    return failure(*frame, kCodes.at(static_cast<int>(error.kind())), error.what());
  } catch (const std::bad_alloc&) {
    return failure(*frame, ErrorCode::resource_exhausted, "out of memory in a recurrent layer");
  } catch (const std::exception& error) {
    return failure(*frame, ErrorCode::internal, error.what());
  }
}

}  // namespace recurra::xla
