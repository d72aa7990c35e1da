#include "pjrt/array.h"

#include <algorithm>

#include "pjrt/packings.h"

namespace xla_py::pjrt {
namespace {

size_t ElementBytes(ElementType type) {
  // Pred, the signed and the unsigned integers, f16, f32, f64, bf16, c64 and c128.
  constexpr size_t kWide[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8, 16};
  const auto number = static_cast<size_t>(type);
  if (type > ElementType::kLastKnown) {
    throw Failure(StatusCode::kUnimplemented, "this element type is newer than xla_py");
  }
  return number < std::size(kWide) ? kWide[number] : type != ElementType::kToken;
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

bool ArrayType::HasStrides(const std::vector<int64_t>& strides) const {
  auto stride = static_cast<int64_t>(element_bytes);
  for (const int64_t d : layout.minor_to_major) {
    if (dims[d] != 1 && strides[d] != stride) return false;
    stride *= dims[d];
  }
  return true;
}

Layout LayoutOr(const MemoryLayout* given, Layout otherwise) {
  if (!given) return otherwise;
  if (given->kind != MemoryLayout::kTiled || given->tile_count) {
    throw Failure(StatusCode::kUnimplemented, "xla_py's layouts have no tiles and no strides");
  }
  return {given->values.vector()};
}

void CheckBytes(const ArrayType& type, int64_t offset, int64_t size) {
  if (offset < 0 || size < 0 || size > static_cast<int64_t>(type.bytes) - offset) {
    throw Failure(StatusCode::kInvalidArgument, "the bytes to copy are not all in the buffer");
  }
}

Storage NewStorage(size_t bytes, Accelerator* home) {
  if (home) return home->Allocate(bytes);
  const Services& services = *TheHost().services;
  do {
    if (void* data = services.allocate(std::max<size_t>(bytes, 1))) return {data, services.release};
  } while (bytes <= services.usable_memory() && DropPackedWeights());
  throw OutOfMemory("out of memory: cannot allocate " + std::to_string(bytes) + " bytes");
}

void Fill(void* target, const ArrayType& type, const Source& source) {
  if (!type.bytes) return;
  if (source.home) {
    if (type.HasStrides(source.strides)) {
      return source.home->Download(target, source.data.get(), type.bytes);
    }
    const Storage as_it_is = NewStorage(type.bytes);
    source.home->Download(as_it_is.get(), source.data.get(), type.bytes);
    return Fill(target, type, {as_it_is, source.strides});
  }
  int64_t sizes[kMaxRank], steps[kMaxRank];
  const int rank = static_cast<int>(type.dims.size());
  for (int i = 0; i < rank; ++i) {
    const int64_t d = type.layout.minor_to_major[rank - 1 - i];
    sizes[i] = type.dims[d];
    steps[i] = source.strides[d];
  }
  TheHost().services->copy_to_dense(target, source.data.get(), type.element_bytes, rank, sizes,
                                    steps);
}

Storage CopyOf(const ArrayType& type, Accelerator* home, const Source& source) {
  if (!home) {
    Storage storage = NewStorage(type.bytes);
    if (source.home) source.home->Mark(source.data)->Wait();
    Fill(storage.get(), type, source);
    return storage;
  }
  if (!type.HasStrides(source.strides) || (source.home && source.home != home)) {
    return home->Upload(CopyOf(type, nullptr, source).get(), type.bytes);
  }
  return source.home ? home->Clone(source.data, type.bytes)
                     : home->Upload(source.data.get(), type.bytes);
}

}  // namespace xla_py::pjrt
