// A compiled module as the guest of another runtime, which calls it as one typed custom call.
#ifndef XLA_PY_GUEST_H_
#define XLA_PY_GUEST_H_

#include <vector>

#include "ffi_abi.h"
#include "run.h"

namespace xla_py {

struct Guest {
  Code code;
  size_t arena_bytes = 0;
  size_t worker_bytes = 0;
  bool loops = true;
  std::vector<void*> bound_args;  // They follow the arguments that the caller passes.
};

// The host may save a call and load it in another process, so a call names its guest by a number
// that no other will ever have. Dismissing a guest waits for its calls to end.
void AdmitGuest(uint64_t number, const Guest& guest);
void DismissGuest(uint64_t number);

// A typed FFI handler. The call's one attribute is the number of a guest, as a u64. Its buffers
// are the module's leaves, and it aliases the ones that the module was compiled to overwrite.
ffi::Error* RunGuest(ffi::CallFrame* frame) noexcept;

}  // namespace xla_py

#endif  // XLA_PY_GUEST_H_
