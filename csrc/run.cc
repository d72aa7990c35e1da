#include "run.h"

#include <chrono>
#include <optional>
#include <utility>

#include "allocator.h"
#include "collectives/queued.h"
#include "machine.h"
#include "thread_pool.h"

namespace xla_py {
namespace {

constexpr int32_t kNeverCancelled = 0;

// Set while this thread runs one of several devices.
thread_local const PoolShare* own_share = nullptr;

double Now() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::nano>(time).count();
}

Invocation& InvocationOf(XlaPyContext* context) { return *static_cast<Invocation*>(context->host); }

void ParallelForInContext(XlaPyContext* context, XlaPyTask task, void* closure, int64_t blocks) {
  if (own_share) return own_share->ParallelFor(context->workers, task, closure, blocks);
  Invocation& call = InvocationOf(context);
  if (blocks > 1) __atomic_fetch_add(&call.forks, 1, __ATOMIC_RELAXED);  // A task may fork too.
  const bool is_alone = call.alone_until && Now() < call.alone_until;
  ParallelFor(is_alone ? 1 : context->workers, task, closure, blocks);
}

void Fail(XlaPyContext* context, const XlaPyCallSite* site, const char* message, size_t length) {
  Invocation& call = InvocationOf(context);
  // Parts of a loop may fail side by side. The first is reported.
  const XlaPyCallSite* none = nullptr;
  if (!__atomic_compare_exchange_n(&call.failed_site, &none, site, false, __ATOMIC_RELAXED,
                                   __ATOMIC_RELAXED)) {
    return;
  }
  call.failure.assign(message, length);
  call.failure_code = __atomic_load_n(&context->failure_code, __ATOMIC_RELAXED);
}

}  // namespace

int32_t Run(const Code& code, Invocation& invocation) noexcept {
  XlaPyContext context{};
  context.parallel_for = ParallelForInContext;
  context.constants = code.constants;
  context.call_sites = code.call_sites;
  context.cancel = invocation.cancel ? invocation.cancel : &kNeverCancelled;
  context.workers = invocation.workers;
  context.fail = Fail;
  context.allocate = Allocate;
  context.release = Release;
  context.device_ordinal = invocation.device_ordinal;
  context.host = &invocation;
  std::optional<QueuedCommunicator> queued;
  if (invocation.communicator) context.communicator = &queued.emplace(*invocation.communicator);
  context.run = invocation.run;
  std::optional<PoolShare> share;
  const PoolShare* outer =
      std::exchange(own_share, invocation.communicator ? &share.emplace() : nullptr);
  const DefaultFloatMode mode;
  const bool is_timed = code.teamwork && !share && context.workers > 1 && code.teamwork->TryHold();
  const double start = is_timed ? Now() : 0;
  if (const double alone = is_timed ? code.teamwork->TimeAlone() : 0) {
    invocation.alone_until = start + alone;
  }
  int32_t status = code.entry(&context, invocation.args, invocation.results, invocation.scratch);
  // A collective that fails cancels the call, which may stop before it has asked why.
  if (const char* failure = queued && status == XLA_PY_CANCELLED ? queued->FinishAll() : nullptr) {
    invocation.failure = failure;
    status = XLA_PY_FAILED;
  }
  if (is_timed) {
    if (invocation.forks) code.teamwork->Note(Now() - start, invocation.forks);
    code.teamwork->LetGo();
  }
  own_share = outer;
  if (invocation.forks) RestPool();
  return status;
}

int32_t CallOnlySite(XlaPyContext* context, void** args, void**, void*) {
  const XlaPyCallSite* site = context->call_sites[0];
  return site->invoke(site, context, args);
}

}  // namespace xla_py
