// A compiled program. Running one needs nothing of the embedder unless it fails.
#ifndef XLA_PY_PJRT_EXECUTABLE_H_
#define XLA_PY_PJRT_EXECUTABLE_H_

#include "pjrt/buffer.h"

namespace xla_py::pjrt {

// The parameters or the results of the program, as one device sees them.
struct Ports {
  std::vector<TypePointer> types;
  std::vector<std::string> memory_kinds;
  std::vector<std::string> shardings;  // Serialized `OpSharding`s; none on a single partition.
};

struct Executable {
  std::string name;
  Code code;
  size_t arena_bytes, worker_bytes;
  bool loops;
  Ports parameters, results;
  std::vector<int64_t> donated;  // The parameters whose buffers a call deletes.
  std::vector<int64_t> donors;   // For each result, the parameter that it overwrites, or -1.

  size_t replicas, partitions;
  std::vector<int64_t> device_ids;  // Replica-major.
  std::string device_assignment;    // Serialized; empty if any device will do.

  // Words for the user about a call that has just failed on this thread. It may throw an Exit.
  std::function<std::string(const Invocation&)> explain;
  // Set if custom calls keep views of buffers: makes an `Invocation::owner` that holds these.
  std::function<std::shared_ptr<void>(std::vector<Storage>)> lend;
  // Given the source again: estimates such as "flops", and an `HloModuleProtoWithConfig`.
  std::function<std::map<std::string, float>(const std::string&)> costs;
  std::function<std::string(const std::string&)> hlo;
};

// One call on one device.
class Launch {
 public:
  // The buffers at `kept` are not donated.
  Launch(const Executable& executable, Device& device, Span<Buffer*> arguments, Span<int64_t> kept);

  // False if it failed; `Rethrow` then says why, on any thread.
  bool Run(const XlaPyRun& run, XlaPyCommunicator* peers, const volatile int32_t* stop) noexcept;
  bool exited() const { return exited_; }
  [[noreturn]] void Rethrow() const { std::rethrow_exception(failure_); }
  void Deliver(Buffer** results);

 private:
  const Executable& executable_;
  Device& device_;
  std::vector<Storage> storage_;  // Of the arguments, the results and the scratch.
  std::vector<void*> pointers_;
  std::shared_ptr<void> owner_;
  Invocation invocation_;
  std::exception_ptr failure_;
  bool exited_ = false;
};

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_EXECUTABLE_H_
