// Python's view of the custom-call host. `custom_calls.py` is its only user.
#include <dlfcn.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "call_site.h"
#include "library/isa.h"
#include "run.h"
#include "xla_py/custom_call.h"

namespace py = pybind11;

namespace xla_py {
namespace {

struct BoundSite {
  SitePointer site;
};

// Calls `function(addresses, owner)`, and leaves what it raises in `function.exceptions`, by thread.
// It is caught here because Ctrl-C can raise before the function's first statement.
struct PythonSite : CallSite<PythonSite> {
  void Call(XlaPyContext* context, void** buffers) const {
    const py::gil_scoped_acquire gil;
    const std::vector<uintptr_t> addresses(reinterpret_cast<uintptr_t*>(buffers),
                                           reinterpret_cast<uintptr_t*>(buffers) + buffer_count);
    const py::handle owner(static_cast<PyObject*>(static_cast<Invocation*>(context->host)->owner));
    try {
      function(addresses, owner);
    } catch (const py::error_already_set& error) {
      if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
      function.attr("exceptions")[py::int_(PyThread_get_thread_ident())] = error.value();
      throw ffi::Failure("");
    }
  }

  py::handle function;  // Python owns it, where the cycle collector sees the reference.
  size_t buffer_count;
};

BoundSite BindPython(py::handle function, size_t buffer_count) {
  const auto site = std::make_shared<PythonSite>();
  site->function = function;
  site->buffer_count = buffer_count;
  return {site};
}

BoundSite BindFrame(const std::variant<std::string, std::array<uintptr_t, 4>>& target,
                    const PlainTypes& operands, const PlainTypes& results,
                    std::vector<Attribute> attributes) {
  TypedTarget resolved;
  if (const auto* name = std::get_if<std::string>(&target)) {
    if (!ffi::FindBuiltin(*name)) throw py::key_error(*name);
    resolved = ffi::FindBuiltin(*name);
  } else {
    auto& stages = resolved.emplace<ffi::Bundle>().stages;
    for (int i = 0; i < 4; ++i) stages[i] = reinterpret_cast<ffi::Handler*>(std::get<1>(target)[i]);
  }
  try {
    return {BindTyped(resolved, TypesOf(operands), TypesOf(results), std::move(attributes))};
  } catch (const std::exception& error) {
    const auto* failure = dynamic_cast<const ffi::Failure*>(&error);
    const int code = failure ? static_cast<int>(failure->code) : 0;
    const auto args = py::make_tuple(py::bytes(error.what()), code);
    PyErr_SetObject(PyExc_RuntimeError, args.ptr());
    throw py::error_already_set();
  }
}

// Lets libraries that are loaded later find the status functions in this extension.
void PublishStatusSymbols() {
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(PublishStatusSymbols), &self)) {
    dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  }
}

// A library is never unloaded: executables may point into it.
std::vector<std::tuple<std::string, std::string, uintptr_t>> LoadLibrary(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error(dlerror());
  using List = const XlaPyTarget*();
  const auto list = reinterpret_cast<List*>(dlsym(library, "XlaPyLibraryTargets"));
  std::vector<std::tuple<std::string, std::string, uintptr_t>> targets;
  for (const XlaPyTarget* target = list ? list() : nullptr; target; target = target->next) {
    targets.emplace_back(target->name, target->platform,
                         reinterpret_cast<uintptr_t>(target->function));
  }
  return targets;
}

}  // namespace

PYBIND11_MODULE(_host, module) {
  PublishStatusSymbols();
  py::class_<BoundSite>(module, "BoundSite").def_property_readonly("address", [](BoundSite& bound) {
    return reinterpret_cast<uintptr_t>(bound.site.get());
  });
  py::class_<Attribute>(module, "Attribute")
      .def(py::init([](std::string name, int32_t kind, int32_t dtype, size_t count,
                       std::string bytes, std::vector<Attribute> entries) {
        return Attribute{std::move(name), ffi::AttributeKind{kind}, ffi::DataType{dtype},
                         count,           std::move(bytes),         std::move(entries)};
      }));
  py::class_<Dictionary>(module, "Dictionary")
      .def(py::init<std::vector<Attribute>>())
      .def_property_readonly("address", [](const Dictionary& dictionary) {
        return reinterpret_cast<uintptr_t>(&dictionary.view);
      });
  module.def("bind_untyped", [](uintptr_t function, int api_version, int64_t operand_leaves,
                                bool tuple_result, std::string opaque) {
    return BoundSite{BindUntyped(reinterpret_cast<void*>(function), api_version, operand_leaves,
                                 tuple_result, std::move(opaque))};
  });
  module.def("bind_typed", BindFrame);
  module.def("with_packing", [](BoundSite bound, PlainTypes operands, PlainTypes results) {
    return BoundSite{WithPacking(bound.site, {TypesOf(operands), TypesOf(results)})};
  });
  module.def("register_type", [](uintptr_t id, uintptr_t info, uintptr_t user_data) {
    ffi::RegisterType(reinterpret_cast<int64_t*>(id), reinterpret_cast<void*>(info),
                      reinterpret_cast<void*>(user_data));
  });
  module.def("bind_python", BindPython);
  module.def("limit_vector_bytes", library::LimitVectorBytes);
  module.def("builtin_names", ffi::BuiltinNames);
  module.def("provide_symbol", [](std::string name, uintptr_t address) {
    ffi::ProvideSymbol(std::move(name), reinterpret_cast<void*>(address));
  });
  module.def("capsule_address", [](const py::capsule& capsule) {
    return reinterpret_cast<uintptr_t>(capsule.get_pointer());
  });
  module.def("load_library", LoadLibrary);
}

}  // namespace xla_py
