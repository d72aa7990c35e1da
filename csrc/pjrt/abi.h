// The binary layout of the PJRT C API, as far as several of our files need it.
//
// Every function takes one struct that begins with a Header, writes its answers into that struct,
// and returns null or an error. The structs are declared where their functions are defined; their
// fields keep the order and width that they have in XLA's `pjrt_c_api.h`.
#ifndef XLA_PY_PJRT_ABI_H_
#define XLA_PY_PJRT_ABI_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "pjrt/slots.h"
#include "status_code.h"

namespace xla_py::pjrt {

struct Header {
  size_t struct_size;
  const void* extensions = nullptr;
};

// A pointer and a count, borrowed from something that outlives the call.
template <class T>
struct Span {
  Span() = default;
  template <class Container>
  Span(const Container& items) : data(items.data()), size(items.size()) {}

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](size_t i) const { return data[i]; }
  std::vector<T> vector() const { return {begin(), end()}; }

  const T* data;
  size_t size;
};
using Text = Span<char>;

inline std::string ToString(Text text) { return {text.begin(), text.end()}; }

// The arguments of a function that only acts on an object, and of one that asks about it.
template <class Object>
struct Command {
  Header header;
  Object* object;
};
template <class Object, class Answer>
struct Query {
  Header header;
  Object* object;
  Answer answer;
};

// A list that has its count first.
template <class T>
struct Counted {
  Counted() = default;
  Counted(const std::vector<T>& items) : size(items.size()), data(items.data()) {}

  size_t size;
  const T* data;
};

// Bytes that the caller frees by calling `release(owner)`.
struct OwnedText {
  OwnedText(std::string bytes) : owner(new std::string(std::move(bytes))) { text = *owner; }

  Text text;
  std::string* owner;
  void (*release)(std::string*) = [](std::string* bytes) { delete bytes; };
};

struct NamedValue {
  enum Kind : int32_t { kString, kInteger, kIntegers, kFloat, kBool };

  Header header{sizeof(NamedValue)};
  Text name;
  Kind kind;
  union {
    const char* string;
    int64_t integer;
    const int64_t* integers;
    float real;
    bool truth;
  };
  size_t count = 1;
};

// PJRT's own numbering of element types, which is not that of HLO.
enum class ElementType : int32_t { kU8 = 6, kToken = 23, kLastKnown = 34 };

struct MemoryLayout {
  enum Kind : int32_t { kTiled, kStrides };

  Header header;
  Header inner_header;
  Span<int64_t> values;  // Dimensions from minor to major, or else strides in bytes.
  const int64_t* tile_dims;
  const size_t* tile_ranks;
  size_t tile_count;
  Kind kind;
};

// What our functions throw. The table turns it into an error for the caller.
struct Failure : std::runtime_error {
  Failure(StatusCode code, const std::string& message) : runtime_error(message), code(code) {}
  StatusCode code;
};

// The embedder's wish to stop, such as Ctrl-C. It counts for more than any other failure.
struct Exit : Failure {
  Exit(const std::string& message, std::function<void()> resume)
      : Failure(StatusCode::kCancelled, message), resume(std::move(resume)) {}
  std::function<void()> resume;  // For the thread that is about to return the error.
};

struct Error;

// The error for the exception that is being handled.
Error* CurrentError();

using Function = Error* (*)(void* args);

// A newer caller's struct has more fields than ours, and it may read them as answers.
inline void ZeroUnknownFields(void* args, size_t known_bytes) {
  const size_t bytes = static_cast<Header*>(args)->struct_size;
  if (bytes <= known_bytes) return;
  std::memset(static_cast<char*>(args) + known_bytes, 0, bytes - known_bytes);
}

// Wraps a lambda that captures nothing, and takes its struct by reference, as a C function.
template <class Body>
class Guarded {
 public:
  static Function Of(Body body) {
    target_ = body;
    return [](void* args) -> Error* {
      try {
        target_(*static_cast<Args*>(args));
        ZeroUnknownFields(args, sizeof(Args));
        return nullptr;
      } catch (...) {
        return CurrentError();
      }
    };
  }

 private:
  template <class A>
  static A ArgumentOf(void (*)(A&));
  using Args = decltype(ArgumentOf(+std::declval<Body>()));
  static inline void (*target_)(Args&);
};

struct Slot {
  template <class Body>
  void operator=(Body body) {
    function = Guarded<Body>::Of(body);
  }
  Function function = nullptr;
};

// Follows a table. A newer caller that does not look at the table's size finds errors here.
struct NewerSlots {
  NewerSlots();
  Function functions[128];
};

struct Extension {
  size_t struct_size;
  int32_t type;
  const Extension* next;
};

struct LayoutsExtension {
  Extension base{sizeof(LayoutsExtension), 4, nullptr};
  Slot Destroy, Serialize, ClientDefault, OfBuffer, TopologyDefault, OfOutputs, OfParameters;
};

struct ShardingsExtension {
  Extension base{sizeof(ShardingsExtension), 19, nullptr};
  Slot OfParameters, OfOutputs;
};

struct StreamExtension {
  Extension base{sizeof(StreamExtension), 3, nullptr};
  Function OfDevice, Await;  // Their structs have no Header.
};

struct FfiExtension {
  Extension base{sizeof(FfiExtension), 5, nullptr};
  Slot RegisterType, AddUserData, RegisterHandler;
};

struct ProfilerExtension {
  Extension base{sizeof(ProfilerExtension), 1, nullptr};
  const void* functions;
  int64_t context_id = 0;
};

struct Api {
  Header header{sizeof(Api)};
  struct Version {
    Header header{sizeof(Version)};
    int32_t major = 0, minor = 115;
  } version;
#define XLA_PY_DECLARE(name) Slot name;
  XLA_PY_PJRT_SLOTS(XLA_PY_DECLARE)
#undef XLA_PY_DECLARE
};

struct Tables {
  Api api;
  NewerSlots after_api;
  LayoutsExtension layouts;
  NewerSlots after_layouts;
  ShardingsExtension shardings;
  NewerSlots after_shardings;
  StreamExtension stream;
  NewerSlots after_stream;
  FfiExtension ffi;
  NewerSlots after_ffi;
  ProfilerExtension profiler;
};

// Each file fills in the functions for its own objects.
void DefineEvents(Tables& tables);
void DefineClient(Tables& tables);
void DefineBuffers(Tables& tables);
void DefinePieces(Tables& tables);
void DefineExecutables(Tables& tables);
void DefineOptions(Tables& tables);
void DefineProfiler(Tables& tables);

// What a framework loads. Functions that we lack return an error with their name.
const Api* GetApi();

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_ABI_H_
