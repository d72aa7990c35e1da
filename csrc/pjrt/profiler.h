// The plugin's part of a framework's profile. While one is taken, calls run code that has timers.
#ifndef XLA_PY_PJRT_PROFILER_H_
#define XLA_PY_PJRT_PROFILER_H_

#include "pjrt/array.h"

namespace xla_py::pjrt {

bool IsProfiling();

// The code's last constant is a log, with a row for each worker: a count, and then that many events
// of three words, or as many as fit. `xla_py.backends.cpu.probes` says what they mean.
struct Timers {
  std::shared_ptr<void> labels;  // The embedder's.
  size_t row_words;
};

// One device's part of a call.
struct TracedCall {
  std::shared_ptr<void> labels;
  size_t thread;  // Stands for the one that began the call.
  int device;
  int64_t start, end;                      // Nanoseconds since 1970.
  std::vector<std::vector<int64_t>> events;  // By worker.
};

// Gives a call a log of its own, by changing `code`, and adds that to the profile.
class Recording {
 public:
  Recording(const Timers& timers, Code& code, size_t constant_count, const Invocation& invocation);

  void Start();
  void Finish() noexcept;

 private:
  int64_t* Row(size_t worker) const;

  const size_t row_words_;
  std::vector<const void*> constants_;
  Storage log_;
  TracedCall call_;
};

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_PROFILER_H_
