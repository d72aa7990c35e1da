// Users' targets, with XLA's GPU signatures. They may do anything, so no graph records them.
#include <vector>

#include "call_status.h"
#include "cuda/operation.h"
#include "run_identity.h"

namespace xla_py::cuda {
namespace {

// What a typed handler sees of its host. Its scratch is device memory, kept until it returns.
struct HandlerContext : XlaPyContext {
  explicit HandlerContext(const Launch& launch)
      : XlaPyContext{}, home(launch.stream), outer(std::exchange(current, this)) {
    workers = 1;
    device_ordinal = home.device->ordinal;
    stream = launch.queue;
    run = RunOn(launch.run_id);
    fail = [](XlaPyContext* context, const XlaPyCallSite*, const char* message, size_t length) {
      static_cast<HandlerContext*>(context)->failure.assign(message, length);
    };
    allocate = [](size_t bytes) -> void* {
      if (!current) return nullptr;
      try {
        current->scratch.push_back(std::make_unique<Memory>(current->home, bytes));
      } catch (const Error&) {
        return nullptr;
      }
      return Pointer(current->scratch.back()->address);
    };
    release = [](void*) {};
  }
  ~HandlerContext() { current = outer; }

  static inline thread_local HandlerContext* current = nullptr;

  Stream& home;
  HandlerContext* outer;
  std::string failure;
  std::vector<std::unique_ptr<Memory>> scratch;
};

struct DeviceRoom {
  void* Allocate(size_t bytes) {
    return Pointer(blocks.emplace_back(std::make_unique<Memory>(stream, bytes))->address);
  }

  void Convert(Converter convert, void* target, const void* source, const NarrowBuffer& buffer) {
    std::vector<uint8_t> before(buffer.count), after(buffer.count);
    driver().cuMemcpyDtoHAsync_v2(before.data(), AddressOf(source), buffer.count, stream.queue);
    stream.Synchronize();
    convert(after.data(), before.data(), buffer);
    driver().cuMemcpyHtoDAsync_v2(AddressOf(target), after.data(), buffer.count, stream.queue);
    stream.Synchronize();
  }

  Stream& stream;
  std::vector<std::unique_ptr<Memory>> blocks{};
};

}  // namespace

Operation WithPacking(Operation call, Packing packing) {
  if (packing.empty()) return call;
  const auto run = [=](Launch launch) {
    DeviceRoom room{launch.stream};
    packing.Around(launch.buffers, room, [&](void** packed) {
      launch.buffers = packed;
      call.run(launch);
    });
  };
  return {run, 0, false};
}

Operation MakeUntypedCall(void* function, int api_version, std::string opaque) {
  using Original = void(Handle, void**, const char*, size_t);
  using WithStatus = void(Handle, void**, const char*, size_t, XlaCustomCallStatus*);
  const auto run = [=](const Launch& launch) {
    if (api_version == 1) {
      return reinterpret_cast<Original*>(function)(launch.queue, launch.buffers, opaque.c_str(),
                                                   opaque.size());
    }
    CallStatus status;
    reinterpret_cast<WithStatus*>(function)(launch.queue, launch.buffers, opaque.c_str(),
                                            opaque.size(), &status);
    if (status.failure) throw Error(*status.failure);
  };
  return {run, 0, false};
}

Operation MakeTypedCall(const XlaPyCallSite* site) {
  const auto run = [site](const Launch& launch) {
    HandlerContext context(launch);
    if (site->invoke(site, &context, launch.buffers) != XLA_PY_OK) throw Error(context.failure);
  };
  return {run, 0, false};
}

}  // namespace xla_py::cuda
