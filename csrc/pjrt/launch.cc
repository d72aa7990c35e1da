#include <algorithm>

#include "pjrt/executable.h"

namespace xla_py::pjrt {
namespace {

// The elements of argument `number`, at `home`, and in the layout that its parameter has.
Storage Accept(Buffer& buffer, const ArrayType& wanted, Accelerator* home, size_t number) {
  const ArrayType& type = *buffer.type;
  CheckArgument(buffer, wanted, number);
  if (wanted.element == ElementType::kToken) {
    if (buffer.computed) buffer.computed->Wait();
    return nullptr;
  }
  Storage storage = buffer.Read();
  // Another library's array may begin anywhere.
  const bool is_aligned =
      !home || reinterpret_cast<uintptr_t>(storage.get()) % home->Alignment() == 0;
  if (is_aligned && buffer.memory->home == home &&
      type.layout.minor_to_major == wanted.layout.minor_to_major) {
    return storage;
  }
  return CopyOf(wanted, home, buffer.AsSource());
}

}  // namespace

void CheckArgument(const Buffer& buffer, const ArrayType& wanted, size_t number) {
  if (wanted.element == ElementType::kToken) return;  // JAX passes an empty array for one.
  if (buffer.type->element != wanted.element || buffer.type->dims != wanted.dims) {
    throw Failure(StatusCode::kInvalidArgument,
                  "argument " + std::to_string(number) + " has not the type of its parameter");
  }
}

Launch::Launch(const Executable& executable, Device& device, Span<Buffer*> arguments,
               Span<int64_t> kept)
    : device(device),
      executable_(executable),
      home_(executable.runner->IsOnAccelerator() ? device.accelerator : nullptr) {
  const auto& parameters = executable.parameters.types;
  const auto& results = executable.results.types;
  arrays.reserve(parameters.size() + results.size() + 1);  // A runner may add its scratch.
  for (size_t i = 0; i < parameters.size(); ++i) {
    arrays.push_back(Accept(*arguments[i], *parameters[i], home_, i));
  }

  for (const Packing& packing : executable.packings) {
    if (packing.argument < 0) {
      weights.push_back(executable.constants);
    } else {  // A copy in another layout has other bytes.
      Buffer& given = *arguments[packing.argument];
      const bool is_itself =
          given.type->layout.minor_to_major == parameters[packing.argument]->layout.minor_to_major;
      weights.push_back(is_itself && !given.memory->home ? given.FixedContents() : nullptr);
    }
  }

  std::vector<bool> writable(executable.donated.empty() ? 0 : parameters.size());
  for (const int64_t i : executable.donated) {
    if (std::find(kept.begin(), kept.end(), i) == kept.end()) writable[i] = arguments[i]->Donate();
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t donor = executable.donors[i];
    if (donor < 0) {
      arrays.push_back(NewStorage(results[i]->bytes, home_));
      continue;
    }
    // Another holder is another argument of this call, or a call or a copy that is still running.
    if (Storage& given = arrays[donor]; !writable[donor] || given.use_count() > 1) {
      given = CopyOf(*parameters[donor], home_, {given, parameters[donor]->Strides(), home_});
    }
    arrays.push_back(arrays[donor]);
  }
}

void Launch::Deliver(Buffer** buffers, Event** done) {
  const Ports& results = executable_.results;
  Storage* const made = Results();
  const auto memory_of = [&](size_t i) { return device.MemoryOfKind(results.memory_kinds[i]); };
  for (size_t i = 0; device.accelerator && i < results.types.size(); ++i) {
    const ArrayType& type = *results.types[i];
    Accelerator* home = memory_of(i)->home;
    if (home != home_) made[i] = CopyOf(type, home, {made[i], type.Strides(), home_});
  }
  if (!end && device.accelerator) end = device.accelerator->Mark(nullptr);
  for (size_t i = 0; i < results.types.size(); ++i) {
    Memory* memory = memory_of(i);
    buffers[i] =
        new Buffer(results.types[i], memory, std::move(made[i]), memory->home ? end : nullptr);
  }
  // JAX listens to this event at once, which would wake a thread on every call.
  if (done) *done = EventAfter(executable_.has_effects ? end : nullptr);
}

}  // namespace xla_py::pjrt
