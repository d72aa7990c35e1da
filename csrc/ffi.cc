#include "ffi.h"

#include <algorithm>
#include <map>

#include "lasting.h"

namespace xla_py::ffi {
namespace {

template <class Value>
using Table = std::map<std::string, Value, std::less<>>;

// Written only while the extension loads.
Table<Builtin>& Builtins() {
  static Lasting<Table<Builtin>> table;
  return *table;
}

std::mutex symbols_mutex;
Table<void*>& Symbols() {
  static Lasting<Table<void*>> table;
  return *table;
}

const Buffer& At(const Buffers& buffers, int64_t i, const char* noun) {
  if (i < 0 || i >= buffers.size) {
    throw Failure("expected at least " + std::to_string(i + 1) + " " + noun + ", but got " +
                  std::to_string(buffers.size));
  }
  return *buffers.items[i];
}

int64_t Position(const Attributes& attributes, std::string_view name) {
  for (int64_t i = 0; i < attributes.size; ++i) {
    // Names are short, and a call of memcmp for each would show in the time of a tiny built-in.
    const ByteSpan& other = *attributes.names[i];
    if (other.size != name.size()) continue;
    if (std::mismatch(name.begin(), name.end(), other.data).first == name.end()) return i;
  }
  return -1;
}

[[noreturn]] void Refuse(std::string_view name, const char* expected) {
  throw Failure("backend_config needs " + std::string(expected) + " named " + std::string(name));
}

template <class Value>
const Value& Find(const Attributes& attributes, std::string_view name, AttributeKind kind,
                  const char* expected) {
  const int64_t i = Position(attributes, name);
  if (i < 0 || attributes.kinds[i] != kind) Refuse(name, expected);
  return *static_cast<const Value*>(attributes.values[i]);
}

int64_t IntegerAt(DataType dtype, const void* data, size_t i, std::string_view name) {
  switch (dtype) {
    case DataType::kS8:
      return static_cast<const int8_t*>(data)[i];
    case DataType::kS16:
      return static_cast<const int16_t*>(data)[i];
    case DataType::kS32:
      return static_cast<const int32_t*>(data)[i];
    case DataType::kPred:
    case DataType::kU8:
      return static_cast<const uint8_t*>(data)[i];
    case DataType::kU16:
      return static_cast<const uint16_t*>(data)[i];
    case DataType::kU32:
      return static_cast<const uint32_t*>(data)[i];
    case DataType::kS64:
    case DataType::kU64:
      return static_cast<const int64_t*>(data)[i];
    default:
      Refuse(name, "an integer attribute");
  }
}

}  // namespace

const Buffer& Call::arg(int64_t i) const { return At(frame_.args, i, "operands"); }
const Buffer& Call::result(int64_t i) const { return At(frame_.results, i, "results"); }

bool Call::has_attribute(std::string_view name) const {
  return Position(frame_.attributes, name) >= 0;
}

std::string_view Call::string_attribute(std::string_view name) const {
  const auto& span = Find<ByteSpan>(frame_.attributes, name, AttributeKind::kString, "a string");
  return {span.data, span.size};
}

std::vector<int64_t> Call::integers_attribute(std::string_view name) const {
  const auto& array = Find<Array>(frame_.attributes, name, AttributeKind::kArray, "an array");
  std::vector<int64_t> values(array.size);
  for (size_t i = 0; i < array.size; ++i) values[i] = IntegerAt(array.dtype, array.data, i, name);
  return values;
}

int64_t Call::IntegerAttribute(std::string_view name) const {
  const auto& scalar = Find<Scalar>(frame_.attributes, name, AttributeKind::kScalar, "an integer");
  return IntegerAt(scalar.dtype, scalar.value, 0, name);
}

double Call::FloatAttribute(std::string_view name) const {
  const auto& scalar = Find<Scalar>(frame_.attributes, name, AttributeKind::kScalar, "a float");
  if (scalar.dtype == DataType::kF32) return *static_cast<const float*>(scalar.value);
  if (scalar.dtype == DataType::kF64) return *static_cast<const double*>(scalar.value);
  Refuse(name, "an f32 or f64 attribute");
}

void* Call::AllocateBytes(size_t count, size_t each) const {
  size_t bytes;
  void* memory = __builtin_mul_overflow(count, each, &bytes) ? nullptr : context()->allocate(bytes);
  if (!memory) {
    throw Failure("out of memory: cannot allocate " + std::to_string(count) + " elements of " +
                      std::to_string(each) + " bytes",
                  StatusCode::kResourceExhausted);
  }
  return memory;
}

Registration::Registration(std::string name, Builtin builtin) {
  Builtins()[std::move(name)] = std::move(builtin);
}

const Builtin* FindBuiltin(std::string_view name) {
  const auto found = Builtins().find(name);
  return found == Builtins().end() ? nullptr : &found->second;
}

std::vector<std::string> BuiltinNames() {
  std::vector<std::string> names;
  for (const auto& [name, builtin] : Builtins()) names.push_back(name);
  return names;
}

void ProvideSymbol(std::string name, void* address) {
  const std::lock_guard lock(symbols_mutex);
  Symbols()[std::move(name)] = address;
}

void* Symbol(std::string_view name) {
  const std::lock_guard lock(symbols_mutex);
  const auto found = Symbols().find(name);
  if (found == Symbols().end()) throw Failure(std::string(name) + " has not been provided");
  return found->second;
}

void ForgetBuiltinsAndSymbols() {
  Builtins().clear();
  Symbols().clear();
}

}  // namespace xla_py::ffi
