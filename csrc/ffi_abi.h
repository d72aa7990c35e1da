// The binary layout of XLA's typed custom calls (API version 4, FFI versions 0.3 to 0.6). Handlers
// built against XLA's own `c_api.h` read these structs, so fields keep their order and width.
#ifndef XLA_PY_FFI_ABI_H_
#define XLA_PY_FFI_ABI_H_

#include <cstddef>
#include <cstdint>

#include "status_code.h"

namespace xla_py::ffi {

// XLA's `PrimitiveType` numbers, which are also the values of `ElementType` in Python.
enum class DataType : int32_t {
  kPred = 1,
  kS8 = 2,
  kS16 = 3,
  kS32 = 4,
  kS64 = 5,
  kU8 = 6,
  kU16 = 7,
  kU32 = 8,
  kU64 = 9,
  kF16 = 10,
  kF32 = 11,
  kF64 = 12,
  kC64 = 15,
  kBF16 = 16,
  kToken = 17,
  kC128 = 18,
  kS4 = 21,
  kU4 = 22,
  kS2 = 26,
  kU2 = 27,
  kS1 = 30,
  kU1 = 31,
  kF4E2M1FN = 32,
};

enum class Stage : int32_t { kInstantiate = 0, kPrepare = 1, kInitialize = 2, kExecute = 3 };
enum class AttributeKind : int32_t { kArray = 1, kDictionary = 2, kScalar = 3, kString = 4 };
constexpr int32_t kBufferKind = 1;

struct Error;
struct Execution;
struct Future;

// Begins every struct that may grow: its size up to the last field, and a list of extensions.
struct Header {
  size_t struct_size;
  void* extensions = nullptr;
};

struct Version {
  Header header{sizeof(Version)};
  int32_t major = 0, minor = 6;
};

// The host's functions, in the order of its table. Each takes one struct of arguments.
// clang-format off
enum Function {
  kCreateError, kDescribeError, kDestroyError, kRegisterHandler, kGetStream, kRegisterType,
  kGetUserData, kSetState, kGetState, kAllocateMemory, kFreeMemory, kSchedule, kCountThreads,
  kCreateFuture, kSetAvailable, kSetError, kGetRunId, kGetDeviceOrdinal, kFindExtension,
  kGetOptions, kGetLogicalDevice, kFunctionCount
};
// clang-format on

struct Api {
  Header header{sizeof(Api)};
  Version version;
  const void* internal_api = nullptr;
  void* functions[kFunctionCount];  // An older host's table ends sooner; `header` says where.
};

template <class A, class B = void>
struct Args {
  Header header{offsetof(Args, second) + sizeof(B)};
  A first;
  B second;
};
template <class A>
struct Args<A> {
  Header header{sizeof(Args)};
  A first;
};

struct LogicalDevice {
  int32_t replica, partition, replicas, partitions;
};

// `dims` are logical. The layout is not passed: the call's constraints fix it.
struct Buffer {
  Header header{sizeof(Buffer)};
  DataType dtype;
  void* data = nullptr;
  int64_t rank;
  const int64_t* dims;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  // The size of a dimension; -1 is the last.
  int64_t dim(int64_t d) const { return dims[d < 0 ? rank + d : d]; }

  // The product of all dimensions but the last `skipped`.
  int64_t size(int64_t skipped = 0) const {
    int64_t product = 1;
    for (int64_t d = 0; d + skipped < rank; ++d) product *= dims[d];
    return product;
  }
};

struct Buffers {
  Header header{sizeof(Buffers)};
  int64_t size;
  const int32_t* kinds;
  Buffer* const* items;
};

struct ByteSpan {
  const char* data;
  size_t size;
};

struct Scalar {
  DataType dtype;
  const void* value;
};

struct Array {
  DataType dtype;
  size_t size;
  const void* data;
};

// Sorted by name. By its kind, a value is an Array, an Attributes, a Scalar or a ByteSpan.
struct Attributes {
  Header header{sizeof(Attributes)};
  int64_t size;
  const AttributeKind* kinds;
  const ByteSpan* const* names;
  const void* const* values;
};

struct CallFrame {
  Header header{offsetof(CallFrame, future)};  // Handlers refuse a size that counts `future`.
  const Api* api;
  Execution* execution;
  Stage stage;
  Buffers args;
  Buffers results;
  Attributes attributes;
  Future* future = nullptr;
};
static_assert(offsetof(CallFrame, future) == 168);

// Returns null on success.
using Handler = Error*(CallFrame*);

}  // namespace xla_py::ffi

#endif  // XLA_PY_FFI_ABI_H_
