#include "buffers.h"

#include <string>

namespace xla_py::library {

void Fail(const char* message) { throw ffi::Failure(message); }

void Mismatch(const ffi::Buffer& buffer, int64_t size, const char* noun, int64_t i) {
  const std::string name = std::string(noun) + " " + std::to_string(i);
  if (buffer.size() == size) throw ffi::Failure(name + " has the wrong element type");
  throw ffi::Failure(name + " has " + std::to_string(buffer.size()) + " elements, but needs " +
                     std::to_string(size));
}

}  // namespace xla_py::library
