// Which run of a module a call belongs to, and which of its devices it is.
#ifndef XLA_PY_RUN_IDENTITY_H_
#define XLA_PY_RUN_IDENTITY_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "xla_py/context.h"

namespace xla_py {

// Never zero. Every extension and exported library has a counter of its own, so each starts at a
// scrambled time, far from the others.
inline int64_t NewRunId() {
  static std::atomic<uint64_t> next{
      std::chrono::steady_clock::now().time_since_epoch().count() * 0x9E3779B97F4A7C15 >> 2};
  return static_cast<int64_t>(++next);
}

// Devices are numbered `replica * partitions + partition`.
constexpr XlaPyRun RunOn(int64_t id = 0, int device = 0, int replicas = 1, int partitions = 1) {
  return {id, device / partitions, device % partitions, replicas, partitions, nullptr};
}

}  // namespace xla_py

#endif  // XLA_PY_RUN_IDENTITY_H_
