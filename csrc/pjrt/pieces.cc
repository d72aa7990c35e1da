// Buffers that are sent and received in pieces, as jaxlib moves an array to another process.
#include <memory>

#include "pjrt/buffer.h"

namespace xla_py::pjrt {
namespace {

// A buffer on the host whose bytes are still to come.
class Arrival {
 public:
  Arrival(TypePointer type, Memory* memory)
      : type_(std::move(type)), memory_(memory), storage_(NewStorage(type_->bytes)) {
    if (!bytes()) Take(nullptr, 0, 0, true);  // jaxlib sends no piece of an empty array.
  }
  ~Arrival() { End(Failure(StatusCode::kCancelled, "the buffer's transfer was given up")); }

  size_t bytes() const { return type_->bytes; }

  Buffer* Retrieve() {
    if (is_retrieved_.exchange(true)) {
      throw Failure(StatusCode::kInvalidArgument, "the buffer was retrieved already");
    }
    return new Buffer(type_, memory_, place_, arrived_);
  }

  void Take(const void* data, int64_t offset, int64_t size, bool is_last) {
    CheckBytes(*type_, offset, size);
    std::unique_lock lock(mutex_);
    if (!storage_ && !size) return;
    if (!storage_) throw Failure(StatusCode::kInvalidArgument, "the buffer's transfer has ended");
    if (size) std::memcpy(static_cast<char*>(storage_.get()) + offset, data, size);
    if (!is_last) return;
    *place_ = std::exchange(storage_, nullptr);
    lock.unlock();
    arrived_->Open();
  }

  // Fails whoever waits for the buffer, unless it has all come.
  void End(const Failure& failure) {
    std::unique_lock lock(mutex_);
    if (!std::exchange(storage_, nullptr)) return;
    lock.unlock();
    arrived_->Open(std::make_exception_ptr(failure));
  }

 private:
  const TypePointer type_;
  Memory* const memory_;
  const std::shared_ptr<Storage> place_ = std::make_shared<Storage>();
  const LatchPointer arrived_ = std::make_shared<Latch>();
  std::atomic<bool> is_retrieved_{false};
  std::mutex mutex_;
  Storage storage_;  // Null once the transfer has ended.
};

struct Arrivals {
  Arrival& operator[](int32_t number) const { return *buffers.at(number); }

  Device* device;
  std::vector<std::unique_ptr<Arrival>> buffers;
};

struct ShapeSpec {
  Header header;
  Span<int64_t> dims;
  ElementType element;
};

struct CreateArgs {
  Header header;
  Client* client;
  Span<ShapeSpec> shapes;
  Span<const MemoryLayout*> layouts;  // The list may be empty, and any of them null.
  Memory* memory;
  Arrivals* arrivals;
};

template <class Rest>
struct OfArrival {
  Header header;
  Arrivals* arrivals;
  int32_t number;
  Rest rest;
};

struct Piece {
  const void* data;
  int64_t offset, size;
  bool is_last;
  Event* done;
};

struct ErrorArgs {
  Header header;
  Arrivals* arrivals;
  int32_t number;
  StatusCode code;
  Text message;
};

// Some bytes of a buffer, which wait to hear where they go.
struct Departure {
  Storage bytes;
  int64_t size;
  LatchPointer copied;
};

struct Destination {
  size_t struct_size;
  Departure* departure;
  StatusCode code;
  Text message;
  void* target;
};

struct SendArgs {
  Header header;
  Buffer* buffer;
  int64_t offset, size;
  Event* done;
  Departure* departure;
  void (*on_destination)(Destination*);
};

void Depart(Destination* to) {
  const std::unique_ptr<Departure> departure(to->departure);
  departure->copied->Open(FailureOf([&] {
    const Storage bytes = std::move(departure->bytes);  // Free for donation before anyone hears.
    if (to->code != StatusCode::kNone) throw Failure(to->code, ToString(to->message));
    if (departure->size) std::memcpy(to->target, bytes.get(), departure->size);
  }));
}

void CheckOnHost(const Memory& memory) {
  if (memory.home) {
    throw Failure(StatusCode::kUnimplemented, "only a CPU's arrays can move between processes");
  }
}

void Create(CreateArgs& a) {
  CheckOnHost(*a.memory);
  auto arrivals = std::make_unique<Arrivals>();
  arrivals->device = a.memory->devices[0];
  for (size_t i = 0; i < a.shapes.size; ++i) {
    const ShapeSpec& shape = a.shapes[i];
    const MemoryLayout* given = i < a.layouts.size ? a.layouts[i] : nullptr;
    const Layout layout = LayoutOr(given, Layout::RowMajor(shape.dims.size));
    const auto type = std::make_shared<ArrayType>(shape.element, shape.dims.vector(), layout);
    arrivals->buffers.push_back(std::make_unique<Arrival>(type, a.memory));
  }
  a.arrivals = arrivals.release();
}

void Send(SendArgs& a) {
  CheckOnHost(*a.buffer->memory);
  const Storage bytes = a.buffer->ReadBytes(a.offset, a.size);
  a.departure = new Departure{bytes, a.size, std::make_shared<Latch>()};
  a.done = EventOf(a.departure->copied);
  a.on_destination = Depart;
}

}  // namespace

void DefinePieces(Tables& tables) {
  Api& api = tables.api;
  api.Buffer_CopyRawToHostFuture = [](SendArgs& a) { Send(a); };
  api.Client_CreateBuffersForAsyncHostToDevice = [](CreateArgs& a) { Create(a); };
  api.AsyncHostToDeviceTransferManager_Destroy = [](Command<Arrivals>& a) { delete a.object; };
  api.AsyncHostToDeviceTransferManager_AddMetadata = [](Query<Arrivals, Span<NamedValue>>&) {};
  api.AsyncHostToDeviceTransferManager_Device = [](Query<Arrivals, Device*>& a) {
    a.answer = a.object->device;
  };
  api.AsyncHostToDeviceTransferManager_BufferCount = [](Query<Arrivals, size_t>& a) {
    a.answer = a.object->buffers.size();
  };
  api.AsyncHostToDeviceTransferManager_BufferSize = [](OfArrival<size_t>& a) {
    a.rest = (*a.arrivals)[a.number].bytes();
  };
  api.AsyncHostToDeviceTransferManager_RetrieveBuffer = [](OfArrival<Buffer*>& a) {
    a.rest = (*a.arrivals)[a.number].Retrieve();
  };
  api.AsyncHostToDeviceTransferManager_TransferData = [](OfArrival<Piece>& a) {
    (*a.arrivals)[a.number].Take(a.rest.data, a.rest.offset, a.rest.size, a.rest.is_last);
    a.rest.done = ReadyEvent();
  };
  api.AsyncHostToDeviceTransferManager_SetBufferError = [](ErrorArgs& a) {
    (*a.arrivals)[a.number].End(Failure(a.code, ToString(a.message)));
  };
}

}  // namespace xla_py::pjrt
