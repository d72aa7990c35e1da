#include "pjrt/dispatch.h"

#include "lasting.h"
#include "pjrt/lane.h"

namespace xla_py::pjrt {
namespace {

constexpr size_t kSmallBytes = 32768;

double BytesIn(const Ports& ports) {
  double bytes = 0;
  for (const TypePointer& type : ports.types) bytes += type->bytes;
  return bytes;
}

Span<Buffer*> ArgumentsOn(const Call& call, size_t device) {
  Span<Buffer*> arguments;
  arguments.data = call.arguments[device];
  arguments.size = call.argument_count;
  return arguments;
}

bool IsInterruptible(const Executable& executable) { return executable.loops || executable.peers; }

bool IsEffectPending(const Executable& executable, const Device& device) {
  if (!executable.has_effects) return false;
  const LatchPointer& last = Lane::To(device).last_effect;
  return last && !last->IsReached();
}

// Processes pair their collectives by order, so calls that have peers run one after another.
struct CallsWithPeers {
  LatchPointer Pending() {
    const std::lock_guard lock(mutex);
    return last && !last->IsReached() ? last : nullptr;
  }

  std::mutex mutex;
  LatchPointer last;  // Of those in a lane.
};
Lasting<CallsWithPeers> calls_with_peers;

template <class Work>
void TellingPeersOfFailure(const Executable& executable, const Work& work) try {
  work();
} catch (const std::exception& error) {
  if (executable.peers) executable.peers->leave(error.what());
  throw;
}

// A call in a lane, with its own hold on all that it needs.
struct Deferred {
  struct Part {
    Device* device;
    std::vector<std::unique_ptr<Buffer>> arguments;
    std::vector<std::shared_ptr<Storage>> results;
  };

  void Run() const {
    if (after) AwaitEnd(*after);
    std::vector<Launch> launches;
    launches.reserve(parts.size());
    for (const Part& part : parts) {
      std::vector<Buffer*> arguments;
      for (const auto& argument : part.arguments) arguments.push_back(argument.get());
      launches.emplace_back(*executable, *part.device, arguments, Span<int64_t>{});
    }
    // Ctrl-C counts from here, so it spares the calls behind this one.
    const Services& services = *TheHost().services;
    volatile int32_t stop = 0;
    const std::unique_ptr<volatile int32_t, decltype(services.unfollow)> following(
        heeds_ctrl_c ? &stop : nullptr, services.unfollow);
    if (following) services.follow(&stop);
    const auto start = Pace::Clock::now();
    executable->runner->Run(*executable, launches, {custom.get(), {}, &stop});
    pace->NoteRun(Pace::Clock::now() - start);
    for (size_t i = 0; i < parts.size(); ++i) {
      Storage* made = launches[i].Results();
      for (const auto& place : parts[i].results) *place = std::move(*made++);
    }
  }

  std::shared_ptr<const Executable> executable;
  std::shared_ptr<Pace> pace;
  std::unique_ptr<Dictionary> custom;
  bool heeds_ctrl_c;
  std::vector<Part> parts;
  LatchPointer after;  // May be null.
};

}  // namespace

Dispatcher::Dispatcher(const Executable& executable, const Platform& platform) {
  static const double memory = TheHost().services->usable_memory();
  const double made = BytesIn(executable.results) + executable.arena_bytes;
  const bool is_small = !executable.loops && BytesIn(executable.parameters) + made <= kSmallBytes;
  // A call that can never fit says so at once.
  may_defer_ = platform.is_asynchronous && executable.runner->RunsAlone() && made <= memory;
  is_small_and_fallible_ = is_small && executable.runner->CanFail();
  pace_ = std::make_shared<Pace>(is_small);
}

void Dispatcher::Dispatch(const std::shared_ptr<const Executable>& executable,
                          const Call& call) const {
  if (const size_t count = executable->parameters.types.size(); call.argument_count != count) {
    throw Failure(StatusCode::kInvalidArgument,
                  "expected " + std::to_string(count) + " arguments, but got " +
                      std::to_string(call.argument_count));
  }
  TellingPeersOfFailure(*executable, [&] {
    ShouldDefer(*executable, call) ? Defer(executable, call) : RunNow(*executable, call);
  });
  Pace::NoteReturn(pace_);
}

bool Dispatcher::ShouldDefer(const Executable& executable, const Call& call) const {
  if (!may_defer_ || !Lane::AreOpen()) return false;
  // Where a small call's error appears must not depend on a clock.
  if (!is_small_and_fallible_ && pace_->RepaysHandOver()) return true;
  for (size_t i = 0; i < call.devices.size; ++i) {
    for (const Buffer* argument : ArgumentsOn(call, i)) {
      if (argument->computed && !argument->computed->HasSucceeded()) return true;
    }
  }
  if (executable.peers && calls_with_peers->Pending()) return true;
  return IsEffectPending(executable, *call.devices[0]);
}

void Dispatcher::RunNow(const Executable& executable, const Call& call) const {
  if (!may_defer_) {
    for (size_t i = 0; i < call.devices.size; ++i) {
      for (const Buffer* argument : ArgumentsOn(call, i)) {
        if (argument->computed) AwaitEnd(*argument->computed);
      }
    }
    const Device& device = *call.devices[0];
    if (IsEffectPending(executable, device)) AwaitEnd(*Lane::To(device).last_effect);
  }
  if (const LatchPointer before = executable.peers ? calls_with_peers->Pending() : nullptr) {
    AwaitEnd(*before);
  }
  std::vector<Launch> launches;
  launches.reserve(call.devices.size);
  for (size_t i = 0; i < call.devices.size; ++i) {
    launches.emplace_back(executable, *call.devices[i], ArgumentsOn(call, i),
                          call.options.not_donatable);
  }
  const std::unique_ptr<Dictionary> custom = CustomOptions(call.options);
  const Span<void*> callbacks = may_defer_ ? Span<void*>{} : HostCallbacks(call.options);
  const CtrlC ctrl_c(IsInterruptible(executable));
  const auto start = Pace::Clock::now();
  executable.runner->Run(executable, launches, {custom.get(), callbacks, ctrl_c.flag});
  pace_->NoteRun(Pace::Clock::now() - start);
  for (size_t i = 0; i < launches.size(); ++i) {
    launches[i].Deliver(call.results[i], call.done ? call.done + i : nullptr);
  }
}

void Dispatcher::Defer(const std::shared_ptr<const Executable>& executable,
                       const Call& call) const {
  const Ports& results = executable->results;
  for (size_t i = 0; i < call.devices.size; ++i) {
    for (size_t j = 0; j < call.argument_count; ++j) {
      CheckArgument(*call.arguments[i][j], *executable->parameters.types[j], j);
    }
  }
  Lane& lane = Lane::To(*call.devices[0]);
  lane.AwaitRoom();

  std::vector<bool> donates(call.argument_count);
  for (const int64_t number : executable->donated) donates[number] = true;
  for (const int64_t number : call.options.not_donatable) donates.at(number) = false;
  const bool heeds_ctrl_c = IsInterruptible(*executable) && TheHost().services->is_main_thread();
  auto deferred = std::make_shared<Deferred>(
      Deferred{executable, pace_, CustomOptions(call.options), heeds_ctrl_c, {}, nullptr});
  std::vector<std::vector<std::shared_ptr<Storage>>> places;
  for (size_t i = 0; i < call.devices.size; ++i) {
    Deferred::Part& part = deferred->parts.emplace_back();
    part.device = call.devices[i];
    for (const Packing& packing : executable->packings) {  // So that the handles share these.
      if (packing.argument >= 0) call.arguments[i][packing.argument]->FixedContents();
    }
    for (Buffer* argument : ArgumentsOn(call, i)) part.arguments.push_back(argument->HandOver());
    part.results.resize(results.types.size());
    for (auto& place : part.results) place = std::make_shared<Storage>();
    places.push_back(part.results);
  }
  // Only now, since one buffer may be several arguments.
  for (size_t i = 0; i < call.devices.size; ++i) {
    for (size_t j = 0; j < call.argument_count; ++j) {
      if (donates[j]) call.arguments[i][j]->Donate();
    }
  }

  std::unique_lock order(calls_with_peers->mutex, std::defer_lock);
  if (executable->peers) {
    order.lock();
    deferred->after = calls_with_peers->last;
  }
  const LatchPointer done = lane.Add([deferred = std::move(deferred)] {
    TellingPeersOfFailure(*deferred->executable, [&] { deferred->Run(); });
  });
  if (order) {
    calls_with_peers->last = done;
    order.unlock();
  }
  if (executable->has_effects) lane.last_effect = done;
  for (size_t i = 0; i < call.devices.size; ++i) {
    for (size_t j = 0; j < results.types.size(); ++j) {
      Memory* memory = call.devices[i]->MemoryOfKind(results.memory_kinds[j]);
      call.results[i][j] = new Buffer(results.types[j], memory, std::move(places[i][j]), done);
    }
    if (call.done) call.done[i] = executable->has_effects ? EventOf(done) : ReadyEvent();
  }
}

}  // namespace xla_py::pjrt
