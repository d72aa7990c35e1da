// Checked access to a call's buffers. Any module may name our targets, with any shapes.
#ifndef XLA_PY_LIBRARY_BUFFERS_H_
#define XLA_PY_LIBRARY_BUFFERS_H_

#include <complex>
#include <cstdint>
#include <type_traits>

#include "../ffi.h"

namespace xla_py::library {

using ffi::DataType;

[[noreturn]] void Fail(const char* message);

inline void Require(bool condition, const char* message) {
  if (!condition) Fail(message);
}

template <class T>
constexpr DataType DataTypeOf() {
  if (std::is_same_v<T, float>) return DataType::kF32;
  if (std::is_same_v<T, double>) return DataType::kF64;
  if (std::is_same_v<T, std::complex<float>>) return DataType::kC64;
  if (std::is_same_v<T, std::complex<double>>) return DataType::kC128;
  return sizeof(T) == 4 ? DataType::kS32 : DataType::kS64;
}

// Calls `visitor` with a zero of this type.
template <class Visitor>
void VisitInexact(DataType type, const Visitor& visitor) {
  if (type == DataType::kF32) return visitor(float{});
  if (type == DataType::kF64) return visitor(double{});
  if (type == DataType::kC64) return visitor(std::complex<float>{});
  Require(type == DataType::kC128, "the element type must be f32, f64, c64 or c128");
  visitor(std::complex<double>{});
}

// Every type that is not listed here is stored in one byte.
constexpr int ElementBytes(DataType type) {
  switch (type) {
    case DataType::kS16:
    case DataType::kU16:
    case DataType::kF16:
    case DataType::kBF16:
      return 2;
    case DataType::kS32:
    case DataType::kU32:
    case DataType::kF32:
      return 4;
    case DataType::kS64:
    case DataType::kU64:
    case DataType::kF64:
    case DataType::kC64:
      return 8;
    case DataType::kC128:
      return 16;
    default:
      return 1;
  }
}

[[noreturn]] void Mismatch(const ffi::Buffer& buffer, int64_t size, const char* noun, int64_t i);

// The data of a buffer that must hold `size` elements of `type`.
inline void* Checked(const ffi::Buffer& buffer, DataType type, int64_t size, const char* noun,
                     int64_t i) {
  if (buffer.dtype == type && type != DataType::kToken && buffer.size() == size) return buffer.data;
  Mismatch(buffer, size, noun, i);
}

template <class T>
const T* Operand(const ffi::Call& call, int64_t i, int64_t size) {
  return static_cast<const T*>(Checked(call.arg(i), DataTypeOf<T>(), size, "operand", i));
}

template <class T>
T* Result(const ffi::Call& call, int64_t i, int64_t size) {
  return static_cast<T*>(Checked(call.result(i), DataTypeOf<T>(), size, "result", i));
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_BUFFERS_H_
