// Gives the PJRT plugin its compiler, which is Python. `xla_py.jax.plugin` is its only user.
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <shared_mutex>

#include "lasting.h"
#include "pjrt/lane.h"
#include "pjrt/runners.h"

namespace py = pybind11;

namespace xla_py::pjrt {
namespace {

// JAX 0.10 compiles on a thread of its own, which Ctrl-C leaves behind, and which then drops the
// executable. Python must outlast both.
Lasting<std::shared_mutex> in_python;
bool is_exiting = false;

// A reference that any thread may drop, even once Python has ended.
using Reference = std::shared_ptr<PyObject>;

void UnlessExiting(const std::function<void()>& work) {
  const std::shared_lock one_more(*in_python);
  if (!is_exiting && Py_IsInitialized()) work();
}

void Unlocked(const std::function<void()>& wait) {
  if (!Py_IsInitialized() || !PyGILState_Check()) return wait();
  const py::gil_scoped_release released;
  wait();
}

Reference Hold(py::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            UnlessExiting([held] {
              const py::gil_scoped_acquire gil;
              Py_DECREF(held);
            });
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

// Runs `body` with the GIL, and turns Python's exception into a Failure, whose code is
// `usual` for an XlaError that has none.
template <class Body>
auto InPython(const Body& body, StatusCode usual = StatusCode::kInvalidArgument) {
  const py::gil_scoped_acquire gil;
  try {
    return body();
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw ExitFor(error);
    const auto base = py::module_::import("xla_py.errors").attr("XlaError");
    if (!error.matches(base)) throw Failure(StatusCode::kInternal, error.what());
    const auto code = error.value().attr("code").cast<int32_t>();
    throw Failure(CodeOr(code, usual), py::str(error.value()));
  }
}

template <class T>
T Field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

template <class T>
std::function<T()> Method(Reference held, const char* name) {
  return [=] { return InPython([&] { return py::cast<T>(py::handle(held.get()).attr(name)()); }); };
}

// JAX's profiler records each Python call, and those of a compile would bury the rest.
class Untraced {
 public:
  explicit Untraced(bool applies = true) : thread_(applies ? PyThreadState_Get() : nullptr) {
    if (thread_) PyThreadState_EnterTracing(thread_);
  }
  Untraced(const Untraced&) = delete;
  ~Untraced() {
    if (thread_) PyThreadState_LeaveTracing(thread_);
  }

 private:
  PyThreadState* const thread_;
};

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

template <class T>
T* Unwrapped(py::handle capsule, const char* name) {
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (!pointer) throw py::error_already_set();
  return static_cast<T*>(pointer);
}

// An object that keeps these alive.
py::capsule Loan(std::vector<Storage> storage) {
  const auto end = [](void* loan) { delete static_cast<std::vector<Storage>*>(loan); };
  return py::capsule(new std::vector<Storage>(std::move(storage)), +end);
}

// The classes that these three take are in `xla_py.jax.plugin.runners` and `other_runners`.
std::unique_ptr<Runner> RunnerOfCode(const py::object& given) {
  const py::object parts = given.attr("parts");
  const Reference held = Hold(given);
  auto runner = std::make_unique<CodeRunner>();
  runner->code = *reinterpret_cast<const Code*>(Field<uintptr_t>(parts, "code"));
  runner->constant_count = Field<size_t>(given, "constant_count");
  runner->has_call_sites = py::len(parts.attr("call_sites"));
  if (const py::object timers = given.attr("timers"); !timers.is_none()) {
    runner->timers = {Hold(timers), Field<size_t>(timers, "row_words")};
  }
  runner->explain = [held](const Invocation& call) {
    return InPython([&] {
      const auto site = reinterpret_cast<uintptr_t>(call.failed_site);
      const py::bytes message(call.failure);
      return py::handle(held.get()).attr("explain")(site, message).cast<std::string>();
    });
  };
  if (Field<bool>(parts, "lends_buffers")) {
    runner->lend = [held](std::vector<Storage> storage) -> std::shared_ptr<void> {
      storage.push_back(held);  // The program's constants are lent too.
      return InPython([&] { return Hold(Loan(std::move(storage))); });
    };
  }
  return runner;
}

class EnqueuingRunner : public AcceleratorRunner {
 public:
  EnqueuingRunner(const py::object& given, size_t devices)
      : AcceleratorRunner(devices, [held = Hold(given)](int id) {
          return InPython([&] {
            const py::object capsule = py::handle(held.get()).attr("load")(id);
            return Unwrapped<const AcceleratorProgram>(capsule, kProgramCapsule);
          });
        }) {}

  // A program may call Python, on this thread.
  void Run(const Executable& executable, std::vector<Launch>& launches,
           const RunOptions& options) const override try {
    AcceleratorRunner::Run(executable, launches, options);
  } catch (const py::error_already_set&) {
    InPython([] { throw; }, StatusCode::kInternal);
  }
};

class PythonRunner : public Runner {
 public:
  explicit PythonRunner(const py::object& given) : held_(Hold(given)) {}

  void Run(const Executable&, std::vector<Launch>& launches, const RunOptions&) const override {
    std::vector<std::vector<uintptr_t>> addresses;
    std::vector<Storage> all;
    for (const Launch& launch : launches) {
      std::vector<uintptr_t>& own = addresses.emplace_back();
      for (const Storage& array : launch.arrays) {
        own.push_back(reinterpret_cast<uintptr_t>(array.get()));
      }
      all.insert(all.end(), launch.arrays.begin(), launch.arrays.end());
    }
    const auto run = [&] {
      py::handle(held_.get()).attr("run")(addresses, Loan(std::move(all)), launches[0].device.id);
    };
    InPython(run, StatusCode::kInternal);
  }

 private:
  const Reference held_;
};

std::unique_ptr<Runner> RunnerOf(const py::object& given, size_t devices) {
  if (py::hasattr(given, "parts")) return RunnerOfCode(given);
  if (py::hasattr(given, "load")) return std::make_unique<EnqueuingRunner>(given, devices);
  return std::make_unique<PythonRunner>(given);
}

// `given` is a `xla_py.jax.plugin.processes.exchanges.Peers`.
Peers PeersOf(const py::object& given) {
  const Reference held = Hold(given);
  const auto exchange = [held](const std::vector<const XlaPyCollective*>& calls) {
    const auto address = [](const volatile void* at) { return reinterpret_cast<uintptr_t>(at); };
    InPython([&] {
      py::list parts;
      for (const XlaPyCollective* each : calls) {
        parts.append(py::make_tuple(each->position, each->source, each->target,
                                    address(each->input), address(each->output)));
      }
      const XlaPyCollective& call = *calls.front();
      const std::vector<int32_t> members(call.members, call.members + call.size);
      py::handle(held.get())
          .attr("exchange")(call.kind, call.reduction, call.type, call.count, members, parts,
                            address(call.cancel));
    });
  };
  return {exchange, [held](const std::string& reason) {
            InPython([&] { py::handle(held.get()).attr("leave")(py::bytes(reason)); });
          }};
}

// `compiled` is a `xla_py.jax.plugin.compiled.Compiled`.
std::shared_ptr<Executable> ExecutableOf(const py::object& compiled, size_t devices) {
  const py::object request = compiled.attr("request"), placement = request.attr("placement");
  const py::object runner = compiled.attr("runner"), needs = runner.attr("needs");
  const py::object description = compiled.attr("description");
  const auto executable = std::make_shared<Executable>();
  executable->name = Field<std::string>(description, "name");
  executable->options = Field<std::string>(request, "options");
  const std::hash<std::string_view> hash;
  executable->fingerprint = std::to_string(hash(Field<py::bytes>(request, "program"))) + "-" +
                            std::to_string(hash(executable->options));
  executable->runner = RunnerOf(runner, devices);
  executable->arena_bytes = Field<size_t>(needs, "arena_bytes");
  executable->worker_bytes = Field<size_t>(needs, "worker_bytes");
  executable->loops = Field<bool>(needs, "loops");
  executable->donors = Field<Integers>(needs, "donors");
  for (const py::handle each : py::getattr(runner, "packings", py::tuple())) {
    executable->packings.push_back({Field<int64_t>(each, "argument"), Field<size_t>(each, "nbytes"),
                                    Field<std::string>(each, "recipe")});
  }
  executable->has_effects = Field<bool>(description, "has_effects");
  executable->donated = Field<Integers>(description, "donated");
  executable->parameters = PortsOf(description.attr("parameters"));
  executable->results = PortsOf(description.attr("results"));
  executable->replicas = Field<size_t>(placement, "replicas");
  executable->partitions = Field<size_t>(placement, "partitions");
  executable->device_ids = Field<Integers>(placement, "device_ids");
  executable->device_assignment = Field<std::string>(placement, "assignment");
  executable->own_places = Field<std::vector<int>>(request, "own_places");
  if (const py::object peers = compiled.attr("peers"); !peers.is_none()) {
    executable->peers = PeersOf(peers);
  }

  const Reference held = Hold(compiled);
  executable->costs = Method<std::map<std::string, float>>(held, "costs");
  executable->hlo = Method<std::string>(held, "hlo");
  executable->serialize = Method<std::string>(held, "serialize");
  executable->with_timers = [=] {
    return InPython([&] {
      const Untraced untraced;
      const py::object timed = py::handle(held.get()).attr("with_timers")();
      return timed.is_none() ? nullptr : ExecutableOf(timed, devices);
    });
  };
  return executable;
}

// `make` takes two strings of bytes.
auto ExecutableMaker(const py::object& make, size_t devices) {
  return [held = Hold(make), devices](const std::string& program, const std::string& options) {
    const std::shared_lock one_more(*in_python);
    if (!Py_IsInitialized()) throw Failure(StatusCode::kCancelled, "Python is exiting");
    return InPython([&] {
      const Untraced untraced(IsProfiling());
      return ExecutableOf(py::handle(held.get())(py::bytes(program), py::bytes(options)), devices);
    });
  };
}

// `given` is a `xla_py.jax.plugin.platforms.Platform`.
Platform PlatformOf(const py::object& given) {
  Platform platform;
  platform.name = Field<std::string>(given, "name");
  platform.version = Field<std::string>(given, "version");
  platform.device_type = Field<std::string>(given, "device_type");
  platform.is_asynchronous = Field<bool>(given, "is_asynchronous");
  platform.device_kind = Field<std::string>(given, "device_kind");
  for (const py::handle each : given.attr("accelerators")) {
    platform.accelerators.push_back(
        each.is_none() ? nullptr : Unwrapped<Accelerator>(each, kAcceleratorCapsule));
  }
  platform.process = Field<int>(given, "process");
  for (const auto& [id, process] : Field<std::map<int, int>>(given, "device_processes")) {
    platform.all_devices.push_back({id, process});
  }
  platform.compile = ExecutableMaker(given.attr("compile"), platform.accelerators.size());
  platform.load = ExecutableMaker(given.attr("load"), platform.accelerators.size());
  return platform;
}

py::capsule Share(const py::object& ask_address) {
  last_addressed = nullptr;
  ask_address();
  if (!last_addressed) throw py::value_error("this is not an array of the plugin's");
  return py::capsule(new Storage(last_addressed->Share()), kStorageCapsule, +[](PyObject* capsule) {
    delete static_cast<Storage*>(PyCapsule_GetPointer(capsule, kStorageCapsule));
  });
}

py::object HostCallback(size_t index) {
  if (index >= current_callbacks.size) return py::none();
  return py::reinterpret_borrow<py::object>(static_cast<PyObject*>(current_callbacks[index]));
}

std::string WriteProfile(const std::vector<TracedCall>& calls) {
  return InPython([&] {
    py::list all;
    for (const TracedCall& call : calls) {
      py::list events;
      for (const auto& words : call.events) {
        events.append(py::bytes(reinterpret_cast<const char*>(words.data()), words.size() * 8));
      }
      const py::handle labels(static_cast<PyObject*>(call.labels.get()));
      all.append(py::make_tuple(labels, call.thread, call.device, call.start, call.end, events));
    }
    const auto profiles = py::module_::import("xla_py.jax.plugin.profiles");
    return profiles.attr("write_profile")(all).cast<std::string>();
  });
}

void AwaitOtherThreads() {
  const py::gil_scoped_release released;
  Lane::CloseAll();
  const std::lock_guard after_all(*in_python);
  is_exiting = true;
}

// Before 3.14, an exiting Python unwinds a thread that asks for the GIL, and jaxlib then aborts.
void SleepThroughExit() {
  static thread_local bool sleeps = false;
  static const std::terminate_handler usual = std::set_terminate([] {
    while (sleeps && !Py_IsInitialized()) pause();
    usual();
  });
  sleeps = true;
}

py::capsule Start(uintptr_t services, Integers stablehlo_version, py::object find_platform,
                  py::object raise_in_caller) {
  raise_elsewhere = raise_in_caller.release();
  const auto native = py::module_::import("xla_py.runtime._native");
  raise_on_return = py::object(native.attr("raise_on_return")).release();
  Host& host = TheHost();
  host.services = reinterpret_cast<const Services*>(services);
  host.stablehlo_version = std::move(stablehlo_version);
  host.unless_exiting = UnlessExiting;
  host.unlocked = Unlocked;
  host.write_profile = WriteProfile;
  host.find_platform = [held = Hold(find_platform)](const std::string& name) {
    return InPython([&] { return PlatformOf(py::handle(held.get())(name)); });
  };
  pthread_atfork(nullptr, nullptr, [] { in_python.Renew(); });
  py::module_::import("os").attr("register_at_fork")(
      py::arg("before") = py::cpp_function(Lane::BeforeFork),
      py::arg("after_in_child") = py::cpp_function(Lane::InForkedChild));
  py::module_::import("atexit").attr("register")(py::cpp_function(AwaitOtherThreads));
  return py::capsule(GetApi(), "pjrt_c_api");
}

}  // namespace

PYBIND11_MODULE(_pjrt, module) {
  module.def("start", Start);
  module.def("share", Share);
  module.def("packed_bytes", PackedBytes);
  module.def("limit_packed_weights", [](std::optional<size_t> bytes) {
    SetPackedLimit(bytes.value_or(TheHost().services->usable_memory() / 8));
  });
  module.def("sleep_through_exit", SleepThroughExit);
  module.def("host_callback", HostCallback);
}

}  // namespace xla_py::pjrt
