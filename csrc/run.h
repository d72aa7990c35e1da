// One call of a compiled module, with the process's pool and allocator behind its context.
#ifndef XLA_PY_RUN_H_
#define XLA_PY_RUN_H_

#include <string>

#include "run_identity.h"
#include "teamwork.h"
#include "xla_py/context.h"

namespace xla_py {

// What all calls of a module share.
struct Code {
  XlaPyEntry entry;
  const void* const* constants;
  const XlaPyCallSite* const* call_sites;
  Teamwork* teamwork = nullptr;  // If null, every fork uses the pool.
};

// What belongs to one call. `XlaPyContext.host` points to it.
struct Invocation {
  void** args = nullptr;
  void** results = nullptr;
  void* scratch = nullptr;
  int32_t workers = 1;
  int32_t device_ordinal = 0;
  XlaPyRun run = RunOn();
  const volatile int32_t* cancel = nullptr;  // Null if nothing cancels the call.
  XlaPyCommunicator* communicator = nullptr;
  void* owner = nullptr;  // The embedder's handle on the buffers, for custom calls that lend them.
  int64_t forks = 0;
  double alone_until = 0;  // On the steady clock, in nanoseconds.
  const XlaPyCallSite* failed_site = nullptr;
  std::string failure;
  int32_t failure_code = 0;
};

// Returns an XlaPyStatus. The code runs in the default floating-point mode.
int32_t Run(const Code& code, Invocation& invocation) noexcept;

// The entry of a module that is one custom call. `results` must directly follow `args`.
int32_t CallOnlySite(XlaPyContext* context, void** args, void** results, void* scratch);

}  // namespace xla_py

#endif  // XLA_PY_RUN_H_
