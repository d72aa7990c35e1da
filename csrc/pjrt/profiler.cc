#include "pjrt/profiler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "lasting.h"
#include "pjrt/executable.h"

namespace xla_py::pjrt {
namespace {

constexpr size_t kLikelyPrograms = 4;
constexpr size_t kEventWords = 3;
constexpr size_t kMostWords = kEventWords << 20;  // A viewer shows no more events than this.

struct Trace {
  std::mutex mutex;
  std::vector<TracedCall> calls;
  size_t words = 0;
};
Lasting<Trace> trace;
std::atomic<bool> is_profiling{false};

int64_t Now() {
  const auto time = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
}

std::vector<TracedCall> TakeCalls() {
  const std::lock_guard lock(trace->mutex);
  trace->words = 0;
  return std::exchange(trace->calls, {});
}

// The profiler's C API has errors and structs of its own. These begin with their size alone.
struct Session {
  std::string profile;
};

struct CreateArgs {
  size_t struct_size;
  Text options;
  Session* session;
};

struct SessionArgs {
  size_t struct_size;
  Session* session;
};

struct CollectArgs {
  size_t struct_size;
  Session* session;
  Text profile;
};

template <class Answer>
struct ErrorArgs {
  Header header;
  std::string* error;
  Answer answer;
};

template <class Body>
std::string* ErrorOf(const Body& body) try {
  body();
  return nullptr;
} catch (const std::exception& error) {
  return new std::string(error.what());
}

// JAX 0.10 refuses a longer table, such as the one with the functions for streaming.
const struct Functions {
  Header header{sizeof(Functions)};
  void (*destroy_error)(Command<std::string>*) = [](auto* a) { delete a->object; };
  void (*error_message)(ErrorArgs<Text>*) = [](auto* a) { a->answer = *a->error; };
  std::string* (*error_code)(ErrorArgs<StatusCode>*) = [](auto* a) {
    return ErrorOf([&] { a->answer = StatusCode::kInternal; });
  };
  std::string* (*create)(CreateArgs*) = [](auto* a) {
    return ErrorOf([&] {
      a->session = new Session;
      FailureOf([] { AddTimersToLastCalled(kLikelyPrograms); });  // A call would report it again.
    });
  };
  std::string* (*destroy)(SessionArgs*) = [](auto* a) {
    return ErrorOf([&] { delete a->session; });
  };
  std::string* (*start)(SessionArgs*) = [](auto*) {
    return ErrorOf([] {
      TakeCalls();
      is_profiling = true;
    });
  };
  std::string* (*stop)(SessionArgs*) = [](auto*) { return ErrorOf([] { is_profiling = false; }); };
  std::string* (*collect)(CollectArgs*) = [](auto* a) {
    return ErrorOf([&] {
      if (const std::vector<TracedCall> calls = TakeCalls(); !calls.empty()) {
        a->session->profile = TheHost().write_profile(calls);
      }
      a->profile = a->session->profile;
    });
  };
} kFunctions;

}  // namespace

bool IsProfiling() { return is_profiling.load(std::memory_order_relaxed); }

Recording::Recording(const Timers& timers, Code& code, size_t constant_count,
                     const Invocation& invocation)
    : row_words_(timers.row_words),
      constants_(code.constants, code.constants + constant_count),
      log_(NewStorage(invocation.workers * row_words_ * sizeof(int64_t))) {
  constants_.back() = log_.get();
  code.constants = constants_.data();
  call_.labels = timers.labels;
  call_.thread = std::hash<std::thread::id>()(std::this_thread::get_id());
  call_.device = invocation.device_ordinal;
  call_.events.resize(invocation.workers);
  for (int worker = 0; worker < invocation.workers; ++worker) Row(worker)[0] = 0;
}

int64_t* Recording::Row(size_t worker) const {
  return static_cast<int64_t*>(log_.get()) + worker * row_words_;
}

void Recording::Start() { call_.start = Now(); }

void Recording::Finish() noexcept try {
  call_.end = Now();
  size_t words = 0;
  for (size_t worker = 0; worker < call_.events.size(); ++worker) {
    const int64_t* row = Row(worker);
    const size_t count = std::min<size_t>(row[0], (row_words_ - 1) / kEventWords);
    call_.events[worker].assign(row + 1, row + 1 + count * kEventWords);
    words += count * kEventWords;
  }
  const std::lock_guard lock(trace->mutex);
  if (!is_profiling || trace->words > kMostWords) return;
  trace->words += words;
  trace->calls.push_back(std::move(call_));
} catch (const std::bad_alloc&) {
  // The call has succeeded, and only the profile lacks it.
}

void DefineProfiler(Tables& tables) { tables.profiler.functions = &kFunctions; }

}  // namespace xla_py::pjrt
