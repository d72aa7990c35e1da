// How csrc/library/ defines built-in custom-call targets.
//
// A built-in is an API version 4 handler: it gets the typed call frame (buffers with their types
// and dimensions, and the attributes of `backend_config`), here behind the checked view `Call`.
// It registers under its target name when the extension loads, and fails by throwing:
//
//   void Scale(const ffi::Call& call) {
//     const float* in = call.arg(0).as<float>();
//     float* out = call.result(0).as<float>();
//     const float factor = call.attribute<float>("factor");
//     call.ParallelFor(call.result(0).size(), [&](int64_t begin, int64_t end, int64_t worker) {
//       for (int64_t i = begin; i < end; ++i) out[i] = factor * in[i];
//     });
//   }
//   const ffi::Registration kScale("xla_py.scale", Scale);
//
// Calls may overlap, so a built-in keeps no mutable state of its own. Nothing here knows Python.
#ifndef XLA_PY_FFI_H_
#define XLA_PY_FFI_H_

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "ffi_abi.h"
#include "xla_py/context.h"

namespace xla_py::ffi {

// Its message reaches the user as an `ExecutionError`; so does any other exception's.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, StatusCode code = StatusCode::kNone)
      : runtime_error(message), code(code) {}
  StatusCode code;
};

// What one call site keeps between calls.
struct SiteState {
  std::once_flag once;
  std::shared_ptr<const void> value;
};

// The host's side of one call, which the frame points to.
struct Execution {
  XlaPyContext* context;
  SiteState* state;
};

// Uninitialised memory from the caching allocator, aligned to 64 bytes.
template <class T>
using Scratch = std::unique_ptr<T[], void (*)(void*)>;

// Every accessor throws a Failure if the frame lacks what it is asked for.
class Call {
 public:
  explicit Call(const CallFrame& frame) : frame_(frame) {}

  int64_t arg_count() const { return frame_.args.size; }
  int64_t result_count() const { return frame_.results.size; }
  const Buffer& arg(int64_t i) const;
  const Buffer& result(int64_t i) const;

  bool has_attribute(std::string_view name) const;
  std::string_view string_attribute(std::string_view name) const;
  std::vector<int64_t> integers_attribute(std::string_view name) const;

  // A scalar of any width, converted to the arithmetic or enum type T.
  template <class T>
  T attribute(std::string_view name) const {
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(FloatAttribute(name));
    } else {
      return static_cast<T>(IntegerAttribute(name));
    }
  }

  XlaPyContext* context() const { return frame_.execution->context; }
  int64_t workers() const { return context()->workers; }

  // Runs `body(begin, end, worker)` over [0, blocks) on the pool, with `worker < workers()`. A
  // worker may get several ranges. The first exception that a body throws is rethrown here.
  template <class Body>
  void ParallelFor(int64_t blocks, const Body& body) const {
    struct Closure {
      const Body& body;
      std::atomic<bool> failed{false};
      std::exception_ptr error{};
    } closure{body};
    const XlaPyTask task = [](void* opaque, int64_t begin, int64_t end, int64_t worker) {
      auto& closure = *static_cast<Closure*>(opaque);
      try {
        closure.body(begin, end, worker);
      } catch (...) {
        if (!closure.failed.exchange(true)) closure.error = std::current_exception();
      }
    };
    context()->parallel_for(context(), task, &closure, blocks);
    if (closure.error) std::rethrow_exception(closure.error);
  }

  // Any thread may allocate.
  template <class T>
  Scratch<T> Allocate(size_t count) const {
    return Scratch<T>(static_cast<T*>(AllocateBytes(count, sizeof(T))), context()->release);
  }

  // The T that `make()` returned at this site's first call, such as a plan for its shapes.
  template <class T, class Make>
  const T& Cached(const Make& make) const {
    SiteState& state = *frame_.execution->state;
    std::call_once(state.once, [&] { state.value.reset(new T(make())); });
    return *static_cast<const T*>(state.value.get());
  }

 private:
  int64_t IntegerAttribute(std::string_view name) const;
  double FloatAttribute(std::string_view name) const;
  void* AllocateBytes(size_t count, size_t each) const;

  const CallFrame& frame_;
};

using Builtin = std::function<void(const Call&)>;

// Define one at namespace scope, or make many temporaries in the initialiser of such a variable.
struct Registration {
  Registration(std::string name, Builtin builtin);
};

// Null if there is none.
const Builtin* FindBuiltin(std::string_view name);
std::vector<std::string> BuiltinNames();

// Functions from outside the extension, such as LAPACK's. Python hands them over with
// `xla_py.runtime.custom_calls.provide_symbol(name, capsule_or_address)`. Symbol takes a lock and
// throws if the name was not provided; keep its result in a `static`.
void ProvideSymbol(std::string name, void* address);
void* Symbol(std::string_view name);

// Frees both tables, for a library that is being unloaded.
void ForgetBuiltinsAndSymbols();

}  // namespace xla_py::ffi

#endif  // XLA_PY_FFI_H_
