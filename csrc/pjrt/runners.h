// The runners that need nothing of the embedder unless they fail.
#ifndef XLA_PY_PJRT_RUNNERS_H_
#define XLA_PY_PJRT_RUNNERS_H_

#include <atomic>
#include <optional>

#include "pjrt/executable.h"
#include "pjrt/profiler.h"

namespace xla_py::pjrt {

// Calls code that was generated for this CPU, on a thread for each device.
struct CodeRunner : Runner {
  bool RunsAlone() const override { return !lend; }
  bool CanFail() const override { return has_call_sites; }
  void Run(const Executable& executable, std::vector<Launch>& launches,
           const RunOptions& options) const override;

  Code code;
  size_t constant_count;
  bool has_call_sites;
  std::optional<Timers> timers;
  // Words for the user about a call that has just failed on this thread. It may throw an Exit.
  std::function<std::string(const Invocation&)> explain;
  // Set if custom calls keep views of buffers: makes an `Invocation::owner` that holds these.
  std::function<std::shared_ptr<void>(std::vector<Storage>)> lend;
};

// Those of the innermost call of generated code on this thread.
inline thread_local Span<void*> current_callbacks{};

// Enqueues a program on one accelerator.
class AcceleratorRunner : public Runner {
 public:
  // `load` is given a device's id. What it returns must last as long as it does itself.
  AcceleratorRunner(size_t devices, std::function<const AcceleratorProgram*(int)> load)
      : load_(std::move(load)), programs_(devices) {}

  bool IsOnAccelerator() const override { return true; }
  void Run(const Executable& executable, std::vector<Launch>& launches,
           const RunOptions& options) const override;

 private:
  std::function<const AcceleratorProgram*(int)> load_;
  mutable std::vector<std::atomic<const AcceleratorProgram*>> programs_;
};

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_RUNNERS_H_
