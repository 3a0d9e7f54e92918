// What we use of version 0.1 of XLA's foreign function interface, so that the build needs no JAX.
// tests/frameworks/declarations.cpp compares it with jaxlib's header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace recurra::xla {

constexpr int kMajorVersion = 0;
constexpr int kMinorVersion = 1;
constexpr int kMostAlignment = 16;  // that an allocation may ask for

enum class ElementType : int { float16 = 10, float32 = 11, float64 = 12, bfloat16 = 16 };
enum class ErrorCode : int { invalid_argument = 3, resource_exhausted = 8, unimplemented = 12, internal = 13 };
enum class AttributeType : int { text = 4 };
enum class ExtensionType : int { metadata = 1 };

struct Extension {
  std::size_t size;
  ExtensionType type;
  Extension* next;
};

// Most structs start with this.
struct Header {
  std::size_t size;
  Extension* extension;
};

struct Version {
  Header header;
  int major;
  int minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

struct MetadataExtension {
  Extension extension;
  Metadata* metadata;
};

struct Failure;

struct FailureArguments {
  Header header;
  const char* message;
  ErrorCode code;
};

struct DestroyArguments {
  Header header;
  Failure* failure;
};

struct StreamArguments {
  Header header;
  void* context;
  void* stream;
};

struct DeviceArguments {
  Header header;
  void* context;
  std::int32_t device;
};

struct AllocateArguments {
  Header header;
  void* context;
  std::size_t bytes, alignment;
  void* data;
};

struct FreeArguments {
  Header header;
  void* context;
  std::size_t bytes;
  void* data;
};

// Only its start.
struct Api {
  Header header;
  Version version;
  const void* internal;
  Failure* (*create_failure)(FailureArguments*);
  const void* describe_failure;  // its arguments differ between versions
  void (*destroy_failure)(DestroyArguments*);
  const void* register_handler;
  Failure* (*get_stream)(StreamArguments*);
  std::array<const void*, 4> of_types_and_states;
  Failure* (*allocate)(AllocateArguments*);
  Failure* (*free)(FreeArguments*);
  std::array<const void*, 6> of_threads_and_runs;
  Failure* (*get_device)(DeviceArguments*);
};

struct Buffer {
  Header header;
  ElementType type;
  void* data;
  std::int64_t rank;
  const std::int64_t* sizes;
};

struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  const Buffer* const* items;
};

struct Text {
  const char* data;
  std::size_t size;
};

struct Attributes {
  Header header;
  std::int64_t count;
  const AttributeType* types;
  const Text* const* names;
  const void* const* values;
};

// Only its start.
struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

}  // namespace recurra::xla
