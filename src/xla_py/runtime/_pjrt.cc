// Gives the PJRT plugin its compiler, which is Python. `xla_py.jax.plugin` is its only user.
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <shared_mutex>

#include "lasting.h"
#include "pjrt/executable.h"

namespace py = pybind11;

namespace xla_py::pjrt {
namespace {

// JAX 0.10 compiles on a thread of its own, which Ctrl-C leaves behind, and which then drops the
// executable. Python must outlast both.
Lasting<std::shared_mutex> in_python;
bool is_exiting = false;

// A reference that any thread may drop, even once Python has ended.
using Reference = std::shared_ptr<PyObject>;

Reference Hold(py::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            const std::shared_lock one_more(*in_python);
            if (is_exiting || !Py_IsInitialized()) return;
            const py::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

py::handle raise_on_return, raise_elsewhere;

// For an exception such as KeyboardInterrupt, which must reach the user as it is.
Exit ExitFor(const py::error_already_set& error) {
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  const auto resume = [held = Hold(error.value())] {
    const py::gil_scoped_acquire gil;
    const py::handle exception(held.get());
    if (!raise_on_return(exception).cast<bool>()) raise_elsewhere(exception);
  };
  return {Py_TYPE(error.value().ptr())->tp_name, resume};
}

// Runs `body` with the GIL, and turns Python's exception into a Failure.
template <class Body>
auto InPython(const Body& body) {
  const py::gil_scoped_acquire gil;
  try {
    return body();
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw ExitFor(error);
    const auto base = py::module_::import("xla_py.errors").attr("XlaError");
    if (!error.matches(base)) throw Failure(StatusCode::kInternal, error.what());
    const auto code = error.value().attr("code").cast<int32_t>();
    throw Failure(CodeOr(code, StatusCode::kInvalidArgument), py::str(error.value()));
  }
}

template <class T>
T Field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

template <class T>
std::function<T(const std::string&)> Method(Reference held, const char* name) {
  return [=](const std::string& bytes) {
    return InPython([&] {
      return py::cast<T>(py::handle(held.get()).attr(name)(py::bytes(bytes)));
    });
  };
}

using Integers = std::vector<int64_t>;

Ports PortsOf(const py::object& list) {
  Ports ports;
  for (const py::handle port : list) {
    ports.types.push_back(std::make_shared<ArrayType>(
        ElementType{Field<int32_t>(port, "element")}, Field<Integers>(port, "dims"),
        Layout{Field<Integers>(port, "minor_to_major")}));
    ports.memory_kinds.push_back(Field<std::string>(port, "memory_kind"));
    const py::object sharding = port.attr("sharding");
    if (!sharding.is_none()) ports.shardings.push_back(sharding.cast<std::string>());
  }
  return ports;
}

// `compiled` is a `xla_py.jax.plugin.compiler.Compiled`.
std::shared_ptr<Executable> ExecutableOf(const py::object& compiled) {
  const py::object parts = compiled.attr("parts"), placement = compiled.attr("placement");
  const auto executable = std::make_shared<Executable>();
  executable->name = Field<std::string>(compiled, "name");
  executable->code = *reinterpret_cast<const Code*>(Field<uintptr_t>(parts, "code"));
  executable->arena_bytes = Field<size_t>(parts, "arena_bytes");
  executable->worker_bytes = Field<size_t>(parts, "worker_bytes");
  executable->loops = Field<bool>(parts, "loops");
  executable->donors = Field<Integers>(parts, "donors");
  executable->donated = Field<Integers>(compiled, "donated");
  executable->parameters = PortsOf(compiled.attr("parameters"));
  executable->results = PortsOf(compiled.attr("results"));
  executable->replicas = Field<size_t>(placement, "replicas");
  executable->partitions = Field<size_t>(placement, "partitions");
  executable->device_ids = Field<Integers>(placement, "device_ids");
  executable->device_assignment = Field<std::string>(placement, "assignment");

  const Reference held = Hold(compiled);
  executable->explain = [held](const Invocation& call) {
    return InPython([&] {
      const auto site = reinterpret_cast<uintptr_t>(call.failed_site);
      const py::bytes message(call.failure);
      return py::handle(held.get()).attr("explain")(site, message).cast<std::string>();
    });
  };
  executable->costs = Method<std::map<std::string, float>>(held, "costs");
  executable->hlo = Method<std::string>(held, "hlo");
  if (Field<bool>(parts, "lends_buffers")) {
    executable->lend = [held](std::vector<Storage> storage) -> std::shared_ptr<void> {
      using Loan = std::vector<Storage>;
      storage.push_back(held);  // The program's constants are lent too.
      return InPython([&] {
        const auto end = [](void* loan) { delete static_cast<Loan*>(loan); };
        return Hold(py::capsule(new Loan(std::move(storage)), +end));
      });
    };
  }
  return executable;
}

void AwaitOtherThreads() {
  const py::gil_scoped_release released;
  const std::lock_guard after_all(*in_python);
  is_exiting = true;
}

py::capsule Start(uintptr_t services, std::string version, Integers stablehlo_version,
                  py::object compile, py::object raise_in_caller) {
  raise_elsewhere = raise_in_caller.release();
  const auto native = py::module_::import("xla_py.runtime._native");
  raise_on_return = py::object(native.attr("raise_on_return")).release();
  Host& host = TheHost();
  host.services = reinterpret_cast<const Services*>(services);
  host.version = std::move(version);
  host.stablehlo_version = std::move(stablehlo_version);
  host.compile = [held = Hold(compile)](const std::string& program, const std::string& options) {
    const std::shared_lock one_more(*in_python);
    if (!Py_IsInitialized()) throw Failure(StatusCode::kCancelled, "Python is exiting");
    return InPython([&] {
      return ExecutableOf(py::handle(held.get())(py::bytes(program), py::bytes(options)));
    });
  };
  pthread_atfork(nullptr, nullptr, [] { in_python.Renew(); });
  py::module_::import("atexit").attr("register")(py::cpp_function(AwaitOtherThreads));
  return py::capsule(GetApi(), "pjrt_c_api");
}

}  // namespace

PYBIND11_MODULE(_pjrt, module) { module.def("start", Start); }

}  // namespace xla_py::pjrt
