// Named values for typed handlers: a call's attributes, or a run's options.
#ifndef XLA_PY_FFI_DICTIONARY_H_
#define XLA_PY_FFI_DICTIONARY_H_

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "ffi_abi.h"

namespace xla_py {

// `bytes` holds a scalar, an array's elements or a string.
struct Attribute {
  std::string name;
  ffi::AttributeKind kind;
  ffi::DataType dtype;
  size_t count;
  std::string bytes;
  std::vector<Attribute> entries;
};

// Attributes in the form that a frame points to.
class Dictionary {
 public:
  explicit Dictionary(std::vector<Attribute> attributes) : attributes_(std::move(attributes)) {
    std::sort(attributes_.begin(), attributes_.end(),
              [](const Attribute& a, const Attribute& b) { return a.name < b.name; });
    for (Attribute& attribute : attributes_) {
      kinds_.push_back(attribute.kind);
      names_.push_back(Keep(ffi::ByteSpan{attribute.name.data(), attribute.name.size()}));
      values_.push_back(ValueOf(attribute));
    }
    view.size = static_cast<int64_t>(attributes_.size());
    view.kinds = kinds_.data();
    view.names = names_.data();
    view.values = values_.data();
  }

  ffi::Attributes view;

 private:
  template <class T, class... Args>
  const T* Make(Args&&... args) {
    const auto value = std::make_shared<T>(std::forward<Args>(args)...);
    kept_.push_back(value);
    return value.get();
  }

  template <class T>
  const T* Keep(T value) {
    return Make<T>(value);
  }

  const void* ValueOf(Attribute& attribute) {
    // Off the string's own storage and onto the heap, which is aligned for any element type.
    attribute.bytes.reserve(sizeof(std::string));
    const char* data = attribute.bytes.data();
    switch (attribute.kind) {
      case ffi::AttributeKind::kScalar:
        return Keep(ffi::Scalar{attribute.dtype, data});
      case ffi::AttributeKind::kArray:
        return Keep(ffi::Array{attribute.dtype, attribute.count, data});
      case ffi::AttributeKind::kString:
        return Keep(ffi::ByteSpan{data, attribute.bytes.size()});
      default:
        return &Make<Dictionary>(std::move(attribute.entries))->view;
    }
  }

  std::vector<Attribute> attributes_;
  std::vector<ffi::AttributeKind> kinds_;
  std::vector<const ffi::ByteSpan*> names_;
  std::vector<const void*> values_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace xla_py

#endif  // XLA_PY_FFI_DICTIONARY_H_
