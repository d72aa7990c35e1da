#include "pjrt/buffer.h"

#include <algorithm>
#include <cstring>

#include "pjrt/event.h"

namespace xla_py::pjrt {
namespace {

// Kernels accept less, but run slower when their vectors straddle cache lines.
constexpr uintptr_t kAlignment = 64;

size_t ElementBytes(ElementType type) {
  // Pred, the signed and the unsigned integers, f16, f32, f64, bf16, c64 and c128.
  constexpr size_t kWide[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8, 16};
  const auto number = static_cast<size_t>(type);
  if (type > ElementType::kLastKnown) {
    throw Failure(StatusCode::kUnimplemented, "this element type is newer than xla_py");
  }
  return number < std::size(kWide) ? kWide[number] : type != ElementType::kToken;
}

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

Layout LayoutOr(const MemoryLayout* given, Layout otherwise) {
  if (!given) return otherwise;
  if (given->kind != MemoryLayout::kTiled || given->tile_count) {
    throw Failure(StatusCode::kUnimplemented, "xla_py's layouts have no tiles and no strides");
  }
  return {given->values.vector()};
}

template <class Args>
TypePointer TypeIn(const Args& a) {
  const Layout layout = LayoutOr(a.layout, Layout::RowMajor(a.dims.size));
  return std::make_shared<ArrayType>(a.element, a.dims.vector(), layout);
}

template <class Args>
Memory* MemoryIn(const Args& a) {
  return a.memory ? a.memory : a.device->memories[0];
}

bool HasStrides(const ArrayType& type, const std::vector<int64_t>& strides) {
  auto stride = static_cast<int64_t>(type.element_bytes);
  for (const int64_t d : type.layout.minor_to_major) {
    if (type.dims[d] != 1 && strides[d] != stride) return false;
    stride *= type.dims[d];
  }
  return true;
}

void Fill(void* target, const ArrayType& type, const void* source,
          const std::vector<int64_t>& strides) {
  if (!type.bytes) return;
  int64_t sizes[kMaxRank], steps[kMaxRank];
  const int rank = static_cast<int>(type.dims.size());
  for (int i = 0; i < rank; ++i) {
    const int64_t d = type.layout.minor_to_major[rank - 1 - i];
    sizes[i] = type.dims[d];
    steps[i] = strides[d];
  }
  TheHost().services->copy_to_dense(target, source, type.element_bytes, rank, sizes, steps);
}

void FromHost(FromHostArgs& a) {
  const TypePointer type = TypeIn(a);
  const std::vector<int64_t> strides =
      a.strides.size ? a.strides.vector()
                     : ArrayType(a.element, type->dims, Layout::RowMajor(a.dims.size)).Strides();
  const bool borrow = a.semantics >= HostSemantics::kZeroCopy && type->bytes &&
                      reinterpret_cast<uintptr_t>(a.data) % kAlignment == 0 &&
                      HasStrides(*type, strides);
  if (borrow) {
    const auto [released, token] = PendingEvent();
    a.buffer = new Buffer(type, MemoryIn(a), Storage(token, const_cast<void*>(a.data)), true);
    a.done_with_data = released;
  } else {
    a.buffer = new Buffer(type, MemoryIn(a), CopyOf(*type, a.data, strides));
    a.done_with_data = ReadyEvent();
  }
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
  const ArrayType wanted(type.element, type.dims, LayoutOr(a.layout, type.layout));
  Fill(a.target, wanted, a.buffer->Read().get(), type.Strides());
  a.done = ReadyEvent();
}

void RawToHost(RawToHostArgs& a) {
  const auto bytes = static_cast<int64_t>(a.buffer->type->bytes);
  if (a.offset < 0 || a.size < 0 || a.size > bytes - a.offset) {
    throw Failure(StatusCode::kInvalidArgument, "the bytes to copy are not all in the buffer");
  }
  std::memcpy(a.target, static_cast<char*>(a.buffer->Read().get()) + a.offset, a.size);
  a.done = ReadyEvent();
}

Buffer* CopyTo(Buffer& buffer, Memory* memory) {
  const ArrayType& type = *buffer.type;
  return new Buffer(buffer.type, memory, CopyOf(type, buffer.Read().get(), type.Strides()));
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

Layout Layout::RowMajor(size_t rank) {
  Layout layout;
  while (rank) layout.minor_to_major.push_back(--rank);
  return layout;
}

ArrayType::ArrayType(ElementType element, std::vector<int64_t> extents, Layout order)
    : element(element),
      dims(std::move(extents)),
      layout(std::move(order)),
      element_bytes(ElementBytes(element)),
      bytes(element_bytes) {
  const auto all = Layout::RowMajor(dims.size()).minor_to_major;
  const auto& given = layout.minor_to_major;
  if (dims.size() > kMaxRank) {
    throw Failure(StatusCode::kUnimplemented, "an array has at most 64 dimensions");
  }
  if (!std::is_permutation(all.begin(), all.end(), given.begin(), given.end())) {
    throw Failure(StatusCode::kInvalidArgument, "a layout must list each dimension once");
  }
  if (std::count(dims.begin(), dims.end(), 0)) bytes = 0;
  for (const int64_t extent : dims) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) throw std::bad_alloc();
  }
}

std::vector<int64_t> ArrayType::Strides() const {
  std::vector<int64_t> strides(dims.size());
  size_t stride = element_bytes;
  for (const int64_t d : layout.minor_to_major) {
    strides[d] = static_cast<int64_t>(stride);
    stride *= dims[d];
  }
  return strides;
}

Storage NewStorage(size_t bytes) {
  const Services& services = *TheHost().services;
  if (void* data = services.allocate(std::max<size_t>(bytes, 1))) return {data, services.release};
  throw Failure(StatusCode::kResourceExhausted,
                "out of memory: cannot allocate " + std::to_string(bytes) + " bytes");
}

Storage CopyOf(const ArrayType& type, const void* source, const std::vector<int64_t>& strides) {
  Storage storage = NewStorage(type.bytes);
  Fill(storage.get(), type, source, strides);
  return storage;
}

Storage Buffer::Read() {
  const std::lock_guard lock(mutex_);
  if (!storage_) throw Failure(StatusCode::kInvalidArgument, "Buffer has been deleted or donated.");
  return storage_;
}

bool Buffer::Donate() {
  Storage released;  // Outlives the lock: freeing borrowed memory calls its owner.
  const std::lock_guard lock(mutex_);
  if (!pins_.empty()) return false;
  released.swap(storage_);
  return !borrowed_;
}

void Buffer::Delete() {
  Storage released;
  const std::lock_guard lock(mutex_);
  released.swap(storage_);
}

bool Buffer::IsDeleted() {
  const std::lock_guard lock(mutex_);
  return !storage_;
}

void Buffer::Pin() {
  Storage storage = Read();
  const std::lock_guard lock(mutex_);
  pins_.push_back(std::move(storage));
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
    a.buffer = new Buffer(type, MemoryIn(a), NewStorage(type->bytes));
  };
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
  api.Buffer_IsOnCpu = [](Query<Buffer, bool>& a) { a.answer = true; };
  api.Buffer_ReadyEvent = [](Query<Buffer, Event*>& a) { a.answer = ReadyEvent(); };

  api.Buffer_Destroy = [](Command<Buffer>& a) { delete a.object; };
  api.Buffer_Delete = [](Command<Buffer>& a) { a.object->Delete(); };
  api.Buffer_IsDeleted = [](Query<Buffer, bool>& a) { a.answer = a.object->IsDeleted(); };
  api.Buffer_IncreaseExternalReferenceCount = [](Command<Buffer>& a) { a.object->Pin(); };
  api.Buffer_DecreaseExternalReferenceCount = [](Command<Buffer>& a) { a.object->Unpin(); };
  api.Buffer_UnsafePointer = [](Query<Buffer, void*>& a) { a.answer = a.object->Read().get(); };
  api.Buffer_OpaqueDeviceMemoryDataPointer = api.Buffer_UnsafePointer;
  DefineLayouts(tables.layouts);
}

}  // namespace xla_py::pjrt
