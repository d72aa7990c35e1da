// Errors, and the assembly of the table.
#include "accelerator.h"
#include "pjrt/abi.h"

namespace xla_py::pjrt {

// Newer callers read an error through its own functions, older ones through the API's.
struct Error {
  struct Functions {
    size_t struct_size = sizeof(Functions);
    size_t instance_size = sizeof(void*);
    const void* extensions = nullptr;
    void (*destroy)(Error*) = [](Error* error) { delete error; };
    void (*message)(const Error*, const char**, size_t*) = [](auto* error, auto* data, auto* size) {
      *data = error->message.data();
      *size = error->message.size();
    };
    StatusCode (*code)(const Error*) = [](const Error* error) { return error->code; };
    void (*visit_payloads)(const Error*, void*, void*) = [](const Error*, void*, void*) {};
  };

  const Functions* functions;
  StatusCode code;
  std::string message;
};

namespace {

Error* NewError(StatusCode code, std::string message) {
  static const Error::Functions functions;
  return new Error{&functions, code, std::move(message)};
}

void DefineErrors(Api& api) {
  api.Error_Destroy = [](Command<Error>& a) { delete a.object; };
  api.Error_Message = [](Query<Error, Text>& a) { a.answer = a.object->message; };
  api.Error_GetCode = [](Query<Error, StatusCode>& a) { a.answer = a.object->code; };
  api.Error_ForEachPayload = [](Command<Error>&) {};
}

const Tables* MakeTables() {
  auto* tables = new Tables;
#define XLA_PY_REFUSE(name)                                                                   \
  tables->api.name.function = [](void*) {                                                     \
    return NewError(StatusCode::kUnimplemented, "xla_py does not implement PJRT_" #name);      \
  };
  XLA_PY_PJRT_SLOTS(XLA_PY_REFUSE)
#undef XLA_PY_REFUSE
  DefineErrors(tables->api);
  DefineEvents(*tables);
  DefineClient(*tables);
  DefineBuffers(*tables);
  DefinePieces(*tables);
  DefineExecutables(*tables);
  DefineOptions(*tables);
  DefineProfiler(*tables);
  tables->api.header.extensions = &tables->layouts;
  tables->layouts.base.next = &tables->shardings.base;
  tables->shardings.base.next = &tables->stream.base;
  tables->stream.base.next = &tables->ffi.base;
  tables->ffi.base.next = &tables->profiler.base;
  const Function refuse = tables->after_api.functions[0];
  tables->stream.Await = refuse;
  tables->ffi.RegisterType.function = tables->ffi.RegisterHandler.function = refuse;
  return tables;
}

}  // namespace

NewerSlots::NewerSlots() {
  for (Function& function : functions) {
    function = [](void*) {
      return NewError(StatusCode::kUnimplemented, "this function of PJRT is newer than xla_py");
    };
  }
}

Error* CurrentError() {
  try {
    throw;
  } catch (const Exit& exit) {
    exit.resume();
    return NewError(exit.code, exit.what());
  } catch (const Failure& failure) {
    return NewError(failure.code, failure.what());
  } catch (const OutOfMemory& error) {
    return NewError(StatusCode::kResourceExhausted, error.what());
  } catch (const std::bad_alloc&) {
    return NewError(StatusCode::kResourceExhausted, "out of memory");
  } catch (const std::exception& error) {
    return NewError(StatusCode::kInternal, error.what());
  }
}

const Api* GetApi() {
  static const Tables* tables = MakeTables();
  return &tables->api;
}

}  // namespace xla_py::pjrt
