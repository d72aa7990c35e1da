// Each function takes one struct of arguments. Their fields, and the table, are in XLA's order.
#include "ffi_api.h"

#include <algorithm>
#include <future>
#include <map>
#include <thread>
#include <utility>

#include "lasting.h"
#include "run_identity.h"

namespace xla_py::ffi {

struct Error {
  std::string message;
  StatusCode code = StatusCode::kFailedPrecondition;
};

// The handler's thread may still be inside `set_value` when the host wakes, so each side holds
// its own reference to the shared state, and whichever leaves last frees it.
struct Future {
  std::promise<Error*> promise;
  std::future<Error*> outcome = promise.get_future();

  void Complete(Error* error) { std::promise<Error*>(std::move(promise)).set_value(error); }
};

namespace {

// Runs the tasks of one call. The process's pool forks and joins, and has no queue, while a handler
// may block on its tasks. So threads start as tasks arrive, and end when none is left.
class Tasks {
 public:
  ~Tasks() {
    for (std::unique_lock lock(mutex_); !threads_.empty(); lock.lock()) {
      std::thread thread = std::move(threads_.back());
      threads_.pop_back();
      lock.unlock();
      thread.join();
    }
  }

  void Add(void (*task)(void*), void* data, int max_threads) {
    const std::lock_guard lock(mutex_);
    if (running_ < max_threads) {
      threads_.emplace_back([this] { Work(); });
      ++running_;
    }
    queue_.emplace_back(task, data);
  }

 private:
  void Work() {
    std::unique_lock lock(mutex_);
    for (; next_ < queue_.size(); lock.lock()) {
      const auto [task, data] = queue_[next_++];
      lock.unlock();
      task(data);
    }
    --running_;
  }

  std::mutex mutex_;
  std::vector<std::pair<void (*)(void*), void*>> queue_;
  std::vector<std::thread> threads_;
  size_t next_ = 0;
  int running_ = 0;
};

// The host's side of a call of outside handlers. While instantiating, `context` is null.
struct HandlerExecution : Execution {
  explicit HandlerExecution(XlaPyContext* context) : Execution{context, nullptr} {}

  State states[static_cast<int>(Stage::kExecute)];
  Tasks tasks;
};

struct Type {
  void (*deleter)(void*) = nullptr;
  void* user_data = nullptr;
};

std::mutex types_mutex;
std::map<const int64_t*, Type>& Types() {
  static Lasting<std::map<const int64_t*, Type>> table;
  return *table;
}

Type TypeOf(const int64_t* id) {
  const std::lock_guard lock(types_mutex);
  const auto found = Types().find(id);
  return found == Types().end() ? Type{} : found->second;
}

struct AllocateArgs {
  Header header;
  Execution* execution;
  size_t size;
  size_t alignment;
  void* data;
};

struct FreeArgs {
  Header header;
  Execution* execution;
  size_t size;
  void* data;
};

struct UserDataArgs {
  Header header;
  Execution* execution;
  const int64_t* type;
  void* data;
};

struct DescribeArgs {
  Header header;
  const Error* error;
  const char* message;
  StatusCode code;  // Older handlers have no room for it.
};

struct ExtensionArgs {
  Header header;
  Execution* execution;
  int64_t type;
  const void* extension;
};

struct StateArgs {
  Header header;
  HandlerExecution* execution;
  Stage stage;
  const int64_t* type;
  void* object;
};

struct ScheduleArgs {
  Header header;
  HandlerExecution* execution;
  void (*task)(void*);
  void* data;
};

Error* CreateError(Args<const char*, StatusCode>* args) {
  const auto code = static_cast<size_t>(args->second);
  const bool is_known = code > 0 && code < std::size(kStatusNames);
  return new Error{args->first ? args->first : "", is_known ? args->second : StatusCode::kUnknown};
}

void DescribeError(DescribeArgs* args) {
  args->message = args->error->message.c_str();
  if (args->header.struct_size > offsetof(DescribeArgs, code)) args->code = args->error->code;
}

void DestroyError(Args<Error*>* args) { delete args->first; }

Error* Register(void*) { return new Error{"register with xla_py.register_custom_call_target"}; }
Error* TooEarly() { return new Error{"this cannot be bound at the instantiate stage"}; }

Error* GetUserData(UserDataArgs* args) {
  args->data = TypeOf(args->type).user_data;
  if (args->data) return nullptr;
  return new Error{"there is no user data of this type; give it to xla_py.register_ffi_type"};
}

Error* SetState(StateArgs* args) {
  if (args->stage >= Stage::kExecute) return new Error{"the execute stage cannot make state"};
  const auto deleter = TypeOf(args->type).deleter;
  if (!deleter) return new Error{"the state's type is not registered with its type info"};
  args->execution->states[static_cast<int>(args->stage)] = {args->type, {args->object, deleter}};
  return nullptr;
}

Error* GetState(StateArgs* args) {
  if (args->stage >= Stage::kExecute) return new Error{"the execute stage has no state"};
  const State& state = args->execution->states[static_cast<int>(args->stage)];
  if (state.type != args->type) return new Error{"no earlier stage made state of this type"};
  args->object = state.object.get();
  return nullptr;
}

Error* GetStream(Args<Execution*, void*>* args) {
  if (!args->first->context) return TooEarly();
  args->second = args->first->context->stream;
  return args->second ? nullptr : new Error{"the handler binds a stream, but runs on the CPU"};
}

Error* AllocateMemory(AllocateArgs* args) {
  if (!args->execution->context) return TooEarly();
  if (args->alignment > 64) return new Error{"scratch memory is aligned to at most 64 bytes"};
  args->data = args->execution->context->allocate(args->size);
  if (args->data) return nullptr;
  return new Error{"out of memory: cannot allocate " + std::to_string(args->size) + " bytes",
                   StatusCode::kResourceExhausted};
}

Error* FreeMemory(FreeArgs* args) {
  args->execution->context->release(args->data);
  return nullptr;
}

int ThreadsOf(const Execution* execution) {
  return execution->context ? execution->context->workers : 1;
}

Error* Schedule(ScheduleArgs* args) {
  if (const int threads = ThreadsOf(args->execution); threads > 1) {
    args->execution->tasks.Add(args->task, args->data, threads);
  } else {
    args->task(args->data);
  }
  return nullptr;
}

Error* CountThreads(Args<Execution*, int64_t*>* args) {
  *args->second = ThreadsOf(args->first);
  return nullptr;
}

Error* CreateFuture(Args<Future*>* args) {
  args->first = new Future;
  return nullptr;
}

Error* SetAvailable(Args<Future*>* args) {
  args->first->Complete(nullptr);
  return nullptr;
}

Error* SetError(Args<Future*, Error*>* args) {
  args->first->Complete(args->second);
  return nullptr;
}

// As on XLA, the instantiate stage belongs to run 0 on device -1.
Error* GetRunId(Args<Execution*, int64_t>* args) {
  XlaPyContext* context = args->first->context;
  if (context && !context->run.id) context->run.id = NewRunId();
  args->second = context ? context->run.id : 0;
  return nullptr;
}

Error* GetDeviceOrdinal(Args<Execution*, int32_t>* args) {
  args->second = args->first->context ? args->first->context->device_ordinal : -1;
  return nullptr;
}

// We have none. The handler words the error, since it knows the extension's name.
Error* FindExtension(ExtensionArgs* args) {
  args->extension = nullptr;
  return nullptr;
}

Error* GetOptions(Args<Execution*, const void*>* args) {
  static constexpr Attributes kNone{};
  const XlaPyContext* context = args->first->context;
  args->second = context && context->run.options ? context->run.options : &kNone;
  return nullptr;
}

Error* GetLogicalDevice(Args<Execution*, LogicalDevice>* args) {
  if (!args->first->context) return TooEarly();
  const XlaPyRun& run = args->first->context->run;
  args->second = {run.replica, run.partition, run.replicas, run.partitions};
  return nullptr;
}

Error* Unknown(void*) {
  return new Error{"the handler calls a function of a newer FFI than xla_py's, which is 0." +
                       std::to_string(Version().minor),
                   StatusCode::kUnimplemented};
}

// XLA's headers call most functions without a look at the table's size, so it has room to grow.
struct PaddedApi {
  template <class... Functions>
  explicit PaddedApi(Functions*... functions) {
    static_assert(sizeof...(functions) == kFunctionCount);
    void** slot = api.functions;
    ((*slot++ = reinterpret_cast<void*>(functions)), ...);
    std::fill(std::begin(newer), std::end(newer), Unknown);
  }

  Api api;
  Error* (*newer[128])(void*);
};

void RunStage(const Bundle& bundle, Stage stage, HandlerExecution& execution, CallFrame& frame) {
  Handler* handler = bundle.stages[static_cast<int>(stage)];
  if (!handler) return;
  frame.stage = stage;
  frame.execution = &execution;
  std::unique_ptr<Error> error(handler(&frame));
  if (const std::unique_ptr<Future> future{std::exchange(frame.future, nullptr)}) {
    std::unique_ptr<Error> late_error(future->outcome.get());
    if (!error) error = std::move(late_error);
  }
  if (!error) return;
  const char* name = kStatusNames[static_cast<int>(error->code)];
  throw Failure(error->message + " (" + name + ")", error->code);
}

}  // namespace

const Api* HostApi() {
  static const PaddedApi table(CreateError, DescribeError, DestroyError, /*handler*/ Register,
                               GetStream, /*type*/ Register, GetUserData, SetState, GetState,
                               AllocateMemory, FreeMemory, Schedule, CountThreads, CreateFuture,
                               SetAvailable, SetError, GetRunId, GetDeviceOrdinal, FindExtension,
                               GetOptions, GetLogicalDevice);
  return &table.api;
}

State Instantiate(const Bundle& bundle, CallFrame frame) {
  HandlerExecution execution(nullptr);
  RunStage(bundle, Stage::kInstantiate, execution, frame);
  return execution.states[0];
}

void CallHandlers(const Bundle& bundle, const State& instance, CallFrame frame) {
  HandlerExecution execution(frame.execution->context);
  execution.states[0] = instance;
  for (const Stage stage : {Stage::kPrepare, Stage::kInitialize, Stage::kExecute}) {
    RunStage(bundle, stage, execution, frame);
  }
}

void RegisterType(int64_t* id, const void* info, void* user_data) {
  constexpr int64_t kFirstId = int64_t{1} << 40;  // Far above those that XLA hands out.
  const std::lock_guard lock(types_mutex);
  Type& type = Types()[id];
  if (*id == 0) *id = kFirstId + static_cast<int64_t>(Types().size());
  if (info) type.deleter = static_cast<const Args<void (*)(void*)>*>(info)->first;
  if (user_data) type.user_data = user_data;
}

}  // namespace xla_py::ffi
