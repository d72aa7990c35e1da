#include <algorithm>

#include "pjrt/executable.h"

namespace xla_py::pjrt {
namespace {

// The elements of argument `number`, in the layout that its parameter has.
Storage Accept(Buffer& buffer, const ArrayType& wanted, size_t number) {
  const ArrayType& type = *buffer.type;
  // JAX passes an empty array for a token.
  if (wanted.element == ElementType::kToken) return nullptr;
  if (type.element != wanted.element || type.dims != wanted.dims) {
    throw Failure(StatusCode::kInvalidArgument,
                  "argument " + std::to_string(number) + " has not the type of its parameter");
  }
  if (type.layout.minor_to_major == wanted.layout.minor_to_major) return buffer.Read();
  return CopyOf(wanted, buffer.Read().get(), type.Strides());
}

}  // namespace

Launch::Launch(const Executable& executable, Device& device, Span<Buffer*> arguments,
               Span<int64_t> kept)
    : executable_(executable), device_(device) {
  const auto& parameters = executable.parameters.types;
  const auto& results = executable.results.types;
  if (arguments.size != parameters.size()) {
    throw Failure(StatusCode::kInvalidArgument,
                  "expected " + std::to_string(parameters.size()) + " arguments, but got " +
                      std::to_string(arguments.size));
  }
  storage_.reserve(parameters.size() + results.size() + 1);
  for (size_t i = 0; i < parameters.size(); ++i) {
    storage_.push_back(Accept(*arguments[i], *parameters[i], i));
  }

  std::vector<bool> writable(executable.donated.empty() ? 0 : parameters.size());
  for (const int64_t i : executable.donated) {
    if (std::find(kept.begin(), kept.end(), i) == kept.end()) writable[i] = arguments[i]->Donate();
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t donor = executable.donors[i];
    if (donor < 0) {
      storage_.push_back(NewStorage(results[i]->bytes));
      continue;
    }
    // Another holder is another argument of this call, or a call that is still running.
    if (Storage& given = storage_[donor]; !writable[donor] || given.use_count() > 1) {
      given = CopyOf(*parameters[donor], given.get(), parameters[donor]->Strides());
    }
    storage_.push_back(storage_[donor]);
  }

  pointers_.reserve(storage_.size());
  for (const Storage& storage : storage_) pointers_.push_back(storage.get());
  invocation_.args = pointers_.data();
  invocation_.results = pointers_.data() + parameters.size();
  invocation_.workers = TheHost().services->num_threads();
  invocation_.device_ordinal = device.id;
  if (size_t bytes = executable.arena_bytes + invocation_.workers * executable.worker_bytes) {
    invocation_.scratch = storage_.emplace_back(NewStorage(bytes)).get();
  }
  if (executable.lend) {
    owner_ = executable.lend(storage_);
    invocation_.owner = owner_.get();
  }
}

bool Launch::Run(const XlaPyRun& run, XlaPyCommunicator* peers,
                 const volatile int32_t* stop) noexcept {
  invocation_.run = run;
  invocation_.communicator = peers;
  invocation_.cancel = stop;
  const int32_t status = TheHost().services->run(executable_.code, invocation_);
  if (status == XLA_PY_OK) return true;
  try {
    if (status == XLA_PY_CANCELLED) throw Failure(StatusCode::kCancelled, "the call was cancelled");
    throw Failure(CodeOr(invocation_.failure_code, StatusCode::kInternal),
                  executable_.explain(invocation_));
  } catch (const Exit&) {
    exited_ = true;
    failure_ = std::current_exception();
  } catch (...) {
    failure_ = std::current_exception();
  }
  return false;
}

void Launch::Deliver(Buffer** buffers) {
  const Ports& results = executable_.results;
  const size_t first = executable_.parameters.types.size();
  for (size_t i = 0; i < results.types.size(); ++i) {
    Memory* memory = device_.MemoryOfKind(results.memory_kinds[i]);
    buffers[i] = new Buffer(results.types[i], memory, std::move(storage_[first + i]));
  }
}

}  // namespace xla_py::pjrt
