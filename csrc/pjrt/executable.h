// A compiled program, and one call of it.
#ifndef XLA_PY_PJRT_EXECUTABLE_H_
#define XLA_PY_PJRT_EXECUTABLE_H_

#include <optional>

#include "pjrt/buffer.h"
#include "pjrt/event.h"
#include "pjrt/options.h"
#include "xla_py/collectives.h"

namespace xla_py::pjrt {

// The parameters or the results of the program, as one device sees them.
struct Ports {
  std::vector<TypePointer> types;
  std::vector<std::string> memory_kinds;
  std::vector<std::string> shardings;  // Serialized `OpSharding`s; none on a single partition.
};

class Launch;

// What goes with one call.
struct RunOptions {
  const Dictionary* custom;  // For typed handlers; may be null.
  Span<void*> callbacks;
  volatile int32_t* stop;  // If not null, it is set to stop loops.
};

// How a program runs. `runners.h` has the kinds.
class Runner {
 public:
  virtual ~Runner() = default;

  // Whether it reads and writes the memory of a device's accelerator, and not the host's.
  virtual bool IsOnAccelerator() const { return false; }
  // Whether it needs nothing of its caller's thread, nor of the embedder unless it fails.
  virtual bool RunsAlone() const { return false; }
  // For another reason than a lack of memory, or Ctrl-C.
  virtual bool CanFail() const { return true; }
  // There is a launch for each device of this process.
  virtual void Run(const Executable& executable, std::vector<Launch>& launches,
                   const RunOptions& options) const = 0;
};

// The other processes with which a program's collectives exchange data.
struct Peers {
  // As `Remote::exchange`.
  std::function<void(const std::vector<const XlaPyCollective*>&)> exchange;
  // Tells them why this process has failed, so that they do not wait for it.
  std::function<void(const std::string&)> leave;
};

struct Executable {
  // Its devices share the threads, so each needs scratch for its own part only.
  int WorkersPerDevice() const;

  std::string name, fingerprint;
  std::string options;  // A serialized `CompileOptionsProto`.
  std::unique_ptr<const Runner> runner;
  size_t arena_bytes, worker_bytes;
  bool loops;
  bool has_effects;  // Whether anyone could care when it ends, apart from its results.
  Ports parameters, results;
  std::vector<Packing> packings;
  const ContentsPointer constants = std::make_shared<Contents>();
  std::vector<int64_t> donated;  // The parameters whose buffers a call deletes.
  std::vector<int64_t> donors;   // For each result, the parameter that it overwrites, or -1.

  size_t replicas, partitions;
  std::vector<int64_t> device_ids;  // Replica-major.
  std::string device_assignment;    // Serialized; empty if any device will do.
  std::vector<int> own_places;      // In `device_ids`, of the devices of this process.
  std::optional<Peers> peers;

  std::function<std::map<std::string, float>()> costs;  // Estimates, such as "flops".
  std::function<std::string()> hlo;                     // An `HloModuleProtoWithConfig`.
  std::function<std::string()> serialize;
  // Compiles it again for the profiler; null if its backend has no timers.
  std::function<std::shared_ptr<Executable>()> with_timers;
};

// Compiles the programs that ran last for the profiler, which would else show those compiles.
void AddTimersToLastCalled(size_t count);

// Fails unless argument `number` has the type that its parameter wants, in any layout.
void CheckArgument(const Buffer& buffer, const ArrayType& wanted, size_t number);

// The arrays of one call on one device, where its runner needs them.
class Launch {
 public:
  // The buffers at `kept` are not donated.
  Launch(const Executable& executable, Device& device, Span<Buffer*> arguments, Span<int64_t> kept);

  // Once it has run, or been enqueued. `done` may be null.
  void Deliver(Buffer** results, Event** done);

  Storage* Results() { return arrays.data() + executable_.parameters.types.size(); }

  Device& device;
  std::vector<Storage> arrays;  // The arguments, and then the results.
  FencePointer end;             // Set by a runner that only enqueues.
  std::vector<ContentsPointer> weights;  // What each packing is made from; null if it may change.

 private:
  const Executable& executable_;
  Accelerator* const home_;
};

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_EXECUTABLE_H_
