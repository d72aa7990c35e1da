// Dense arrays, on the host or on an accelerator, which is null for the host. A sub-byte element
// takes a whole byte, as it does in NumPy.
#ifndef XLA_PY_PJRT_ARRAY_H_
#define XLA_PY_PJRT_ARRAY_H_

#include "pjrt/client.h"

namespace xla_py::pjrt {

struct Layout {
  static Layout RowMajor(size_t rank);
  std::vector<int64_t> minor_to_major;
};

// A dense array's element type, dimensions and layout; or a token's type.
struct ArrayType {
  ArrayType(ElementType element, std::vector<int64_t> dims, Layout layout);
  std::vector<int64_t> Strides() const;
  bool HasStrides(const std::vector<int64_t>& strides) const;

  ElementType element;
  std::vector<int64_t> dims;
  Layout layout;
  size_t element_bytes;
  size_t bytes;
};
using TypePointer = std::shared_ptr<const ArrayType>;

// Where an array's elements are. On an accelerator they are dense, in some order.
struct Source {
  Storage data;
  std::vector<int64_t> strides;
  Accelerator* home = nullptr;
};

Layout LayoutOr(const MemoryLayout* given, Layout otherwise);

// Fails unless the bytes lie in an array of `type`.
void CheckBytes(const ArrayType& type, int64_t offset, int64_t size);

Storage NewStorage(size_t bytes, Accelerator* home = nullptr);

// Fills an array of `type` on the host. The source must be complete.
void Fill(void* target, const ArrayType& type, const Source& source);

// A new array of `type`. It waits for the source only if that must pass through the host.
Storage CopyOf(const ArrayType& type, Accelerator* home, const Source& source);

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_ARRAY_H_
