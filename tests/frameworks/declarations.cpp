// Compiles only if our declarations of XLA's interface agree with jaxlib's header.
#include <xla/ffi/api/c_api.h>

#include <type_traits>

#include "xla_ffi.hpp"

namespace recurra::xla {

#define SAME_FIELD(Ours, our, Theirs, their)                     \
  static_assert(offsetof(Ours, our) == offsetof(Theirs, their)); \
  static_assert(sizeof(Ours{}.our) == sizeof(Theirs{}.their))
#define SAME_HEADER(Ours, Theirs)                     \
  SAME_FIELD(Ours, header.size, Theirs, struct_size); \
  SAME_FIELD(Ours, header.extension, Theirs, extension_start)
#define SAME_VALUE(our, their) static_assert(static_cast<int>(our) == (their))

static_assert(kMajorVersion == XLA_FFI_API_MAJOR && kMinorVersion <= XLA_FFI_API_MINOR);

SAME_VALUE(ElementType::float16, XLA_FFI_DataType_F16);
SAME_VALUE(ElementType::float32, XLA_FFI_DataType_F32);
SAME_VALUE(ElementType::float64, XLA_FFI_DataType_F64);
SAME_VALUE(ElementType::bfloat16, XLA_FFI_DataType_BF16);
SAME_VALUE(ErrorCode::invalid_argument, XLA_FFI_Error_Code_INVALID_ARGUMENT);
SAME_VALUE(ErrorCode::resource_exhausted, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
SAME_VALUE(ErrorCode::unimplemented, XLA_FFI_Error_Code_UNIMPLEMENTED);
SAME_VALUE(ErrorCode::internal, XLA_FFI_Error_Code_INTERNAL);
SAME_VALUE(AttributeType::text, XLA_FFI_AttrType_STRING);
SAME_VALUE(ExtensionType::metadata, XLA_FFI_Extension_Metadata);

// Its name differs between versions.
using TheirExtension = std::remove_pointer_t<decltype(XLA_FFI_CallFrame::extension_start)>;
SAME_FIELD(Extension, type, TheirExtension, type);
SAME_FIELD(MetadataExtension, metadata, XLA_FFI_Metadata_Extension, metadata);
SAME_FIELD(Metadata, version, XLA_FFI_Metadata, api_version);
SAME_FIELD(Metadata, traits, XLA_FFI_Metadata, traits);

SAME_HEADER(Version, XLA_FFI_Api_Version);
SAME_FIELD(Version, major, XLA_FFI_Api_Version, major_version);
SAME_FIELD(Version, minor, XLA_FFI_Api_Version, minor_version);

SAME_HEADER(FailureArguments, XLA_FFI_Error_Create_Args);
SAME_FIELD(FailureArguments, message, XLA_FFI_Error_Create_Args, message);
SAME_FIELD(FailureArguments, code, XLA_FFI_Error_Create_Args, errc);
SAME_FIELD(Api, create_failure, XLA_FFI_Api, XLA_FFI_Error_Create);

SAME_FIELD(Api, destroy_failure, XLA_FFI_Api, XLA_FFI_Error_Destroy);
SAME_FIELD(DestroyArguments, failure, XLA_FFI_Error_Destroy_Args, error);
SAME_FIELD(Api, get_stream, XLA_FFI_Api, XLA_FFI_Stream_Get);
SAME_FIELD(StreamArguments, context, XLA_FFI_Stream_Get_Args, ctx);
SAME_FIELD(StreamArguments, stream, XLA_FFI_Stream_Get_Args, stream);
SAME_FIELD(Api, get_device, XLA_FFI_Api, XLA_FFI_DeviceOrdinal_Get);
SAME_FIELD(DeviceArguments, context, XLA_FFI_DeviceOrdinal_Get_Args, ctx);
SAME_FIELD(DeviceArguments, device, XLA_FFI_DeviceOrdinal_Get_Args, device_ordinal);
SAME_FIELD(Api, allocate, XLA_FFI_Api, XLA_FFI_DeviceMemory_Allocate);
SAME_FIELD(AllocateArguments, context, XLA_FFI_DeviceMemory_Allocate_Args, ctx);
SAME_FIELD(AllocateArguments, bytes, XLA_FFI_DeviceMemory_Allocate_Args, size);
SAME_FIELD(AllocateArguments, alignment, XLA_FFI_DeviceMemory_Allocate_Args, alignment);
SAME_FIELD(AllocateArguments, data, XLA_FFI_DeviceMemory_Allocate_Args, data);
SAME_FIELD(Api, free, XLA_FFI_Api, XLA_FFI_DeviceMemory_Free);
SAME_FIELD(FreeArguments, context, XLA_FFI_DeviceMemory_Free_Args, ctx);
SAME_FIELD(FreeArguments, bytes, XLA_FFI_DeviceMemory_Free_Args, size);
SAME_FIELD(FreeArguments, data, XLA_FFI_DeviceMemory_Free_Args, data);

SAME_FIELD(Buffer, type, XLA_FFI_Buffer, dtype);
SAME_FIELD(Buffer, data, XLA_FFI_Buffer, data);
SAME_FIELD(Buffer, rank, XLA_FFI_Buffer, rank);
SAME_FIELD(Buffer, sizes, XLA_FFI_Buffer, dims);
SAME_FIELD(Buffers, count, XLA_FFI_Args, size);
SAME_FIELD(Buffers, items, XLA_FFI_Args, args);
SAME_FIELD(Buffers, count, XLA_FFI_Rets, size);
SAME_FIELD(Buffers, items, XLA_FFI_Rets, rets);

SAME_FIELD(Text, data, XLA_FFI_ByteSpan, ptr);
SAME_FIELD(Text, size, XLA_FFI_ByteSpan, len);
SAME_FIELD(Attributes, count, XLA_FFI_Attrs, size);
SAME_FIELD(Attributes, types, XLA_FFI_Attrs, types);
SAME_FIELD(Attributes, names, XLA_FFI_Attrs, names);
SAME_FIELD(Attributes, values, XLA_FFI_Attrs, attrs);

SAME_HEADER(CallFrame, XLA_FFI_CallFrame);
SAME_FIELD(CallFrame, api, XLA_FFI_CallFrame, api);
SAME_FIELD(CallFrame, context, XLA_FFI_CallFrame, ctx);
SAME_FIELD(CallFrame, operands, XLA_FFI_CallFrame, args);
SAME_FIELD(CallFrame, results, XLA_FFI_CallFrame, rets);
SAME_FIELD(CallFrame, attributes, XLA_FFI_CallFrame, attrs);

}  // namespace recurra::xla
