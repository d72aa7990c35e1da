#include "pjrt/runners.h"

#include <algorithm>
#include <future>

#include "collectives/threads.h"
#include "pjrt/lane.h"

namespace xla_py::pjrt {
namespace {

// One device's part of a call of generated code.
class CodeCall {
 public:
  CodeCall(const CodeRunner& runner, const Executable& executable, Launch& launch,
           Span<void*> callbacks)
      : runner_(runner), code_(runner.code), callbacks_(callbacks) {
    pointers_.reserve(launch.arrays.size());
    for (const Storage& storage : launch.arrays) pointers_.push_back(storage.get());
    invocation_.args = pointers_.data();
    invocation_.results = pointers_.data() + executable.parameters.types.size();
    invocation_.workers = executable.WorkersPerDevice();
    invocation_.device_ordinal = launch.device.ordinal;
    if (size_t bytes = executable.arena_bytes + invocation_.workers * executable.worker_bytes) {
      invocation_.scratch = launch.arrays.emplace_back(NewStorage(bytes)).get();
    }
    if (runner.lend) {
      owner_ = runner.lend(launch.arrays);
      invocation_.owner = owner_.get();
    }
    if (!executable.packings.empty()) {
      packed_.emplace(executable.packings, std::move(launch.weights));
      constants_.assign(code_.constants, code_.constants + runner.constant_count);
      constants_.front() = packed_->Table();
      code_.constants = constants_.data();
    }
    if (runner.timers) {
      recording_.emplace(*runner.timers, code_, runner.constant_count, invocation_);
    }
  }

  // False if it failed; `Rethrow` then says why, on any thread.
  bool Run(const XlaPyRun& run, XlaPyCommunicator* peers, const volatile int32_t* stop) noexcept {
    invocation_.run = run;
    invocation_.communicator = peers;
    invocation_.cancel = stop;
    const Span<void*> outer_callbacks = std::exchange(current_callbacks, callbacks_);
    if (recording_) recording_->Start();
    const int32_t status = TheHost().services->run(code_, invocation_);
    if (recording_ && status == XLA_PY_OK) recording_->Finish();
    if (packed_ && status == XLA_PY_OK) packed_->MarkFilled();
    current_callbacks = outer_callbacks;
    if (status == XLA_PY_OK) return true;
    try {
      if (status == XLA_PY_CANCELLED) throw Cancelled();
      throw Failure(CodeOr(invocation_.failure_code, StatusCode::kInternal),
                    runner_.explain(invocation_));
    } catch (const Exit&) {
      exited_ = true;
      failure_ = std::current_exception();
    } catch (...) {
      failure_ = std::current_exception();
    }
    return false;
  }

  bool exited() const { return exited_; }
  [[noreturn]] void Rethrow() const { std::rethrow_exception(failure_); }

 private:
  const CodeRunner& runner_;
  Code code_;
  Span<void*> callbacks_;
  std::optional<PackedWeights> packed_;
  std::vector<const void*> constants_;
  std::optional<Recording> recording_;
  std::vector<void*> pointers_;
  std::shared_ptr<void> owner_;
  Invocation invocation_;
  std::exception_ptr failure_;
  bool exited_ = false;
};

}  // namespace

void CodeRunner::Run(const Executable& executable, std::vector<Launch>& launches,
                     const RunOptions& options) const {
  const int count = static_cast<int>(executable.replicas * executable.partitions);
  const int64_t id = count > 1 ? NewRunId() : 0;
  const auto run_on = [&](int device) {
    XlaPyRun run = RunOn(id, device, executable.replicas, executable.partitions);
    if (options.custom) run.options = &options.custom->view;
    return run;
  };
  if (count == 1) {
    CodeCall call(*this, executable, launches[0], options.callbacks);
    if (!call.Run(run_on(0), nullptr, options.stop)) call.Rethrow();
    return;
  }
  std::vector<CodeCall> calls;
  calls.reserve(launches.size());
  for (Launch& launch : launches) calls.emplace_back(*this, executable, launch, options.callbacks);
  const std::vector<int>& own = executable.own_places;
  const auto call_on = [&](int device) -> CodeCall& {
    return calls[std::lower_bound(own.begin(), own.end(), device) - own.begin()];
  };
  const auto task = [&](auto* peers, auto* stop) {
    return call_on(peers->device).Run(run_on(peers->device), peers, stop);
  };
  std::exception_ptr exit;  // Only the embedder's main thread gets one.
  const auto exchange = [&](const std::vector<const XlaPyCollective*>& collectives) {
    try {
      executable.peers.value().exchange(collectives);
    } catch (const Exit&) {
      exit = std::current_exception();
      throw;
    }
  };
  const Remote remote{own, exchange};
  const auto run = [&] { return RunOnThreads(count, task, options.stop, &remote); };
  // Callbacks of one device alone must not see the caller's context, such as JAX's mesh.
  const int culprit = RunsAlone() ? run() : std::async(std::launch::async, run).get();
  if (exit) std::rethrow_exception(exit);
  for (const CodeCall& call : calls) {
    if (call.exited()) call.Rethrow();
  }
  if (culprit >= 0) call_on(culprit).Rethrow();
}

void AcceleratorRunner::Run(const Executable&, std::vector<Launch>& launches,
                            const RunOptions& options) const {
  Launch& launch = launches.front();
  auto& program = programs_.at(launch.device.id);
  if (!program) program = load_(launch.device.id);
  launch.end = program.load()->Enqueue(launch.arrays.data(), [stop = options.stop] {
    if (stop && *stop) throw Cancelled();
  });
}

}  // namespace xla_py::pjrt
