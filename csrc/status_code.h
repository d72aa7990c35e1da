// XLA's codes for errors, which the FFI and PJRT share.
#ifndef XLA_PY_STATUS_CODE_H_
#define XLA_PY_STATUS_CODE_H_

#include <cstdint>

namespace xla_py {

enum class StatusCode : int32_t {
  kNone = 0,
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kNotFound = 5,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
};

// By code.
inline constexpr const char* kStatusNames[] = {
    "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
    "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
    "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
    "DATA_LOSS", "UNAUTHENTICATED"};

// For a failure that may have no code of its own.
constexpr StatusCode CodeOr(int32_t code, StatusCode otherwise) {
  return code ? StatusCode{code} : otherwise;
}

}  // namespace xla_py

#endif  // XLA_PY_STATUS_CODE_H_
