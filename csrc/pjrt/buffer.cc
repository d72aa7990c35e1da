#include "pjrt/buffer.h"

#include "pjrt/lane.h"
#include "pjrt/pace.h"

namespace xla_py::pjrt {
namespace {

// Kernels accept less, but run slower when their vectors straddle cache lines.
constexpr uintptr_t kAlignment = 64;

enum class HostSemantics : int32_t { kDuringCall, kUntilTransferred, kZeroCopy, kMutableZeroCopy };

struct FromHostArgs {
  Header header;
  Client* client;
  const void* data;
  ElementType element;
  Span<int64_t> dims;
  Span<int64_t> strides;
  HostSemantics semantics;
  Device* device;
  Memory* memory;
  const MemoryLayout* layout;
  Event* done_with_data;
  Buffer* buffer;
};

struct UninitializedArgs {
  Header header;
  Client* client;
  Span<int64_t> dims;
  ElementType element;
  const MemoryLayout* layout;
  Device* device;
  Memory* memory;
  Buffer* buffer;
};

struct ViewArgs {
  Header header;
  Client* client;
  void* data;
  Span<int64_t> dims;
  ElementType element;
  const MemoryLayout* layout;
  Device* device;
  void (*give_back)(void* data, void* argument);
  void* argument;
  intptr_t queue;  // The one that computes the contents, if any.
  Buffer* buffer;
  Memory* memory;
};

struct ToHostArgs {
  Header header;
  Buffer* buffer;
  const MemoryLayout* layout;
  void* target;  // Null to ask for the size.
  size_t size;
  Event* done;
};

struct RawToHostArgs {
  Header header;
  Buffer* buffer;
  void* target;
  int64_t offset, size;
  Event* done;
};

template <class Place>
struct CopyArgs {
  Header header;
  Buffer* buffer;
  Place* place;
  Buffer* copy;
};

struct DefaultLayoutArgs {
  Header header;
  Client* client;
  ElementType element;
  Span<int64_t> dims;
  Layout* layout;
};

Failure Deleted() { return {StatusCode::kInvalidArgument, "Buffer has been deleted or donated."}; }

template <class Args>
TypePointer TypeIn(const Args& a) {
  const Layout layout = LayoutOr(a.layout, Layout::RowMajor(a.dims.size));
  return std::make_shared<ArrayType>(a.element, a.dims.vector(), layout);
}

template <class Args>
Memory* MemoryIn(const Args& a) {
  return a.memory ? a.memory : a.device->memories[0];
}

Buffer* NewBuffer(TypePointer type, Memory* memory, Storage storage) {
  FencePointer ready = memory->home ? memory->home->Mark(storage) : nullptr;
  return new Buffer(std::move(type), memory, std::move(storage), std::move(ready));
}

void FromHost(FromHostArgs& a) {
  const TypePointer type = TypeIn(a);
  const std::vector<int64_t> strides =
      a.strides.size ? a.strides.vector()
                     : ArrayType(a.element, type->dims, Layout::RowMajor(a.dims.size)).Strides();
  Memory* memory = MemoryIn(a);
  const bool borrow = !memory->home && a.semantics >= HostSemantics::kZeroCopy && type->bytes &&
                      reinterpret_cast<uintptr_t>(a.data) % kAlignment == 0 &&
                      type->HasStrides(strides);
  if (borrow) {
    const auto [released, token] = PendingEvent();
    a.buffer = new Buffer(type, memory, Storage(token, const_cast<void*>(a.data)), nullptr, true);
    a.done_with_data = released;
  } else {
    const Storage unowned(Storage(), const_cast<void*>(a.data));
    a.buffer = NewBuffer(type, memory, CopyOf(*type, memory->home, {unowned, strides}));
    a.done_with_data = ReadyEvent();
  }
}

void View(ViewArgs& a) {
  const TypePointer type = TypeIn(a);
  Memory* memory = MemoryIn(a);
  Accelerator* home = memory->home;
  if (home && a.queue && a.queue != home->Queue()) home->WaitFor(a.queue);
  const FencePointer ready = home ? home->Mark(nullptr) : nullptr;
  const auto give_back = [give_back = a.give_back, data = a.data, argument = a.argument] {
    if (give_back) TheHost().unless_exiting([=] { give_back(data, argument); });
  };
  Storage storage(a.data, [=](void*) {
    try {
      home ? RunAfter(home->Mark(nullptr), give_back) : give_back();
    } catch (const std::exception&) {
      give_back();  // The device has faulted, and runs nothing more.
    }
  });
  if (!type->bytes) {
    storage = NewStorage(0, home);  // The address may be null.
  } else if (home) {
    storage = home->Borrow(a.data, type->bytes, storage);
  }
  a.buffer = new Buffer(type, memory, storage, ready, true);
}

Event* Fetch(const Buffer& buffer, void* target, ArrayType wanted, Source source) {
  return EventAfter(buffer.ready, [target, wanted = std::move(wanted), source = std::move(source)] {
    Fill(target, wanted, source);
  });
}

void ToHost(ToHostArgs& a) {
  const ArrayType& type = *a.buffer->type;
  if (!a.target) {
    a.size = type.bytes;
    return;
  }
  if (a.size < type.bytes) {
    throw Failure(StatusCode::kInvalidArgument, "the host's array is smaller than the buffer");
  }
  a.done = Fetch(*a.buffer, a.target, {type.element, type.dims, LayoutOr(a.layout, type.layout)},
                 a.buffer->AsSource());
}

void RawToHost(RawToHostArgs& a) {
  const Storage part = a.buffer->ReadBytes(a.offset, a.size);
  a.done = Fetch(*a.buffer, a.target, {ElementType::kU8, {a.size}, {{0}}},
                 {part, {1}, a.buffer->memory->home});
}

Buffer* CopyTo(Buffer& buffer, Memory* memory) {
  if (buffer.computed && !buffer.computed->HasSucceeded() && !memory->home && Lane::AreOpen()) {
    Lane& lane = Lane::To(*memory->devices[0]);
    lane.AwaitRoom();
    const std::shared_ptr<Buffer> source = buffer.HandOver();
    const auto place = std::make_shared<Storage>();
    const auto copy = [=] { *place = CopyOf(*source->type, nullptr, source->AsSource()); };
    return new Buffer(buffer.type, memory, place, lane.Add(copy));
  }
  return NewBuffer(buffer.type, memory, CopyOf(*buffer.type, memory->home, buffer.AsSource()));
}

void* Address(Buffer& buffer, bool is_for_view) {
  void* address = buffer.Read().get();
  buffer.Expose(is_for_view);
  last_addressed = &buffer;
  return address;
}

void DefineLayouts(LayoutsExtension& layouts) {
  layouts.Destroy = [](Command<Layout>& a) { delete a.object; };
  layouts.Serialize = [](Query<Layout, OwnedText>& a) {
    std::string text;
    for (const int64_t d : a.object->minor_to_major) {
      text += (text.empty() ? "" : ",") + std::to_string(d);
    }
    a.answer = "{" + text + "}";
  };
  layouts.ClientDefault = [](DefaultLayoutArgs& a) {
    a.layout = new Layout(Layout::RowMajor(a.dims.size));
  };
  layouts.TopologyDefault = layouts.ClientDefault;
  layouts.OfBuffer = [](Query<Buffer, Layout*>& a) {
    a.answer = new Layout(a.object->type->layout);
  };
}

}  // namespace

std::unique_ptr<Buffer> Buffer::HandOver() {
  const std::lock_guard lock(mutex_);
  if (!storage_ && !place_) throw Deleted();
  auto handle = std::make_unique<Buffer>(type, memory, place_, computed);
  handle->storage_ = storage_;
  handle->is_shared_ = is_shared_;
  handle->contents_ = contents_;
  handle->is_exposed_ = !contents_;
  return handle;
}

ContentsPointer Buffer::FixedContents() {
  const std::lock_guard lock(mutex_);
  const bool is_ours_alone = !is_shared_ && !is_exposed_ && pins_.empty();
  if (!contents_ && is_ours_alone && (storage_ || place_)) contents_ = std::make_shared<Contents>();
  return contents_;
}

void Buffer::Expose(bool is_for_view) {
  const std::lock_guard lock(mutex_);
  is_exposed_ |= !is_for_view || pins_.empty();
  contents_.reset();
}

Storage Buffer::Read() {
  if (computed) computed->Wait();
  const std::lock_guard lock(mutex_);
  if (place_) storage_ = *std::exchange(place_, nullptr);
  if (!storage_) throw Deleted();
  return storage_;
}

Storage Buffer::ReadBytes(int64_t offset, int64_t size) {
  CheckBytes(*type, offset, size);
  const Storage whole = Read();
  return {whole, static_cast<char*>(whole.get()) + offset};
}

Storage Buffer::Share() {
  Storage storage = Read();
  const std::lock_guard lock(mutex_);
  is_shared_ = true;
  contents_.reset();
  return storage;
}

bool Buffer::Donate() {
  Storage released;  // Outlives the lock: freeing borrowed memory calls its owner.
  std::shared_ptr<Storage> place;
  const std::lock_guard lock(mutex_);
  if (!pins_.empty()) return false;
  released.swap(storage_);
  place.swap(place_);
  contents_.reset();
  return !is_shared_;
}

void Buffer::Delete() {
  Storage released;
  std::shared_ptr<Storage> place;
  const std::lock_guard lock(mutex_);
  released.swap(storage_);
  place.swap(place_);
  contents_.reset();
}

bool Buffer::IsDeleted() {
  const std::lock_guard lock(mutex_);
  return !storage_ && !place_;
}

void Buffer::Pin() {
  Storage storage = Read();
  const std::lock_guard lock(mutex_);
  pins_.push_back(std::move(storage));
  contents_.reset();
}

void Buffer::Unpin() {
  Storage released;
  const std::lock_guard lock(mutex_);
  if (pins_.empty()) throw Failure(StatusCode::kInvalidArgument, "the buffer has no view to drop");
  released.swap(pins_.back());
  pins_.pop_back();
}

void DefineBuffers(Tables& tables) {
  Api& api = tables.api;
  api.Client_BufferFromHostBuffer = [](FromHostArgs& a) { FromHost(a); };
  api.Client_CreateUninitializedBuffer = [](UninitializedArgs& a) {
    const TypePointer type = TypeIn(a);
    a.buffer = NewBuffer(type, MemoryIn(a), NewStorage(type->bytes, MemoryIn(a)->home));
  };
  api.Client_CreateViewOfDeviceBuffer = [](ViewArgs& a) { View(a); };
  api.Buffer_ToHostBuffer = [](ToHostArgs& a) { ToHost(a); };
  api.Buffer_CopyRawToHost = [](RawToHostArgs& a) { RawToHost(a); };
  api.Buffer_CopyToMemory = [](CopyArgs<Memory>& a) { a.copy = CopyTo(*a.buffer, a.place); };
  api.Buffer_CopyToDevice = [](CopyArgs<Device>& a) {
    a.copy = CopyTo(*a.buffer, a.place->memories[0]);
  };

  api.Buffer_ElementType = [](Query<Buffer, ElementType>& a) {
    a.answer = a.object->type->element;
  };
  api.Buffer_Dimensions = [](Query<Buffer, Span<int64_t>>& a) { a.answer = a.object->type->dims; };
  api.Buffer_UnpaddedDimensions = api.Buffer_Dimensions;
  api.Buffer_DynamicDimensionIndices = [](Query<Buffer, Span<size_t>>& a) { a.answer = {}; };
  api.Buffer_OnDeviceSizeInBytes = [](Query<Buffer, size_t>& a) {
    a.answer = a.object->type->bytes;
  };
  api.Buffer_Memory = [](Query<Buffer, Memory*>& a) { a.answer = a.object->memory; };
  api.Buffer_Device = [](Query<Buffer, Device*>& a) { a.answer = a.object->memory->devices[0]; };
  api.Buffer_IsOnCpu = [](Query<Buffer, bool>& a) { a.answer = !a.object->memory->home; };
  api.Buffer_ReadyEvent = [](Query<Buffer, Event*>& a) {
    Pace::NoteWait();
    a.answer = a.object->computed ? EventOf(a.object->computed) : EventAfter(a.object->ready);
  };

  api.Buffer_Destroy = [](Command<Buffer>& a) { delete a.object; };
  api.Buffer_Delete = [](Command<Buffer>& a) { a.object->Delete(); };
  api.Buffer_IsDeleted = [](Query<Buffer, bool>& a) { a.answer = a.object->IsDeleted(); };
  api.Buffer_IncreaseExternalReferenceCount = [](Command<Buffer>& a) {
    Pace::NoteWait();
    a.object->Pin();
  };
  api.Buffer_DecreaseExternalReferenceCount = [](Command<Buffer>& a) { a.object->Unpin(); };
  api.Buffer_UnsafePointer = [](Query<Buffer, void*>& a) { a.answer = Address(*a.object, false); };
  api.Buffer_OpaqueDeviceMemoryDataPointer = [](Query<Buffer, void*>& a) {
    a.answer = Address(*a.object, true);
  };
  DefineLayouts(tables.layouts);
}

}  // namespace xla_py::pjrt
