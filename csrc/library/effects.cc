// The side effects that expanded ops need: run-time checks, and the counter behind `rng`.
#include <pthread.h>

#include <mutex>
#include <random>

#include "buffers.h"

namespace xla_py::library {
namespace {

// Any operands after the condition are numbers that end the message.
void Check(const ffi::Call& call) {
  if (*static_cast<const uint8_t*>(Checked(call.arg(0), DataType::kPred, 1, "operand", 0))) return;
  std::string message(call.string_attribute("message"));
  for (int64_t i = 1; i < call.arg_count(); ++i) {
    const void* number = Checked(call.arg(i), DataType::kS64, 1, "operand", i);
    message += (i > 1 ? " and " : " ") + std::to_string(*static_cast<const int64_t*>(number));
  }
  throw ffi::Failure(message);
}

// One for the whole process, so that no two draws overlap, whichever programs make them.
struct Counter {
  std::mutex lock;
  bool seeded = false;
  unsigned __int128 value = 0;
} counter;

// A forked child starts afresh, or it would repeat its parent's numbers.
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { counter.lock.lock(); }, [] { counter.lock.unlock(); },
                   [] {
                     counter.seeded = false;
                     counter.lock.unlock();
                   });

void AdvanceRngCounter(const ffi::Call& call) {
  auto* before = static_cast<uint64_t*>(Checked(call.result(0), DataType::kU64, 2, "result", 0));
  const int64_t delta = call.attribute<int64_t>("delta");
  const std::lock_guard<std::mutex> guard(counter.lock);
  if (!counter.seeded) {
    std::random_device entropy;
    for (int word = 0; word < 4; ++word) counter.value = counter.value << 32 | entropy();
    counter.seeded = true;
  }
  before[0] = static_cast<uint64_t>(counter.value);
  before[1] = static_cast<uint64_t>(counter.value >> 64);
  counter.value += delta;
}

// JAX's `dce_sink`, whose only job is to keep its operand from being dead code.
void Sink(const ffi::Call&) {}

const ffi::Registration kSink("dce_sink", Sink);
const ffi::Registration kCheck("xla_py.check", Check);
const ffi::Registration kAdvanceRngCounter("xla_py.advance_rng_counter", AdvanceRngCounter);

}  // namespace
}  // namespace xla_py::library
