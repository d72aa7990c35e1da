/* Custom-call targets in C or C++, under XLA's own names. Nothing needs to be linked:
 *
 *   #include "xla_py/custom_call.h"
 *
 *   static void add_two(float* out, const float** in) { *out = *in[0] + 2; }
 *   XLA_CPU_REGISTER_CUSTOM_CALL_TARGET(add_two);
 *
 * Build with `cc -shared -fPIC -I <xla_py.get_include()>`, and call `xla_py.load_library(path)`.
 * The instruction's `api_version` says which signature the target has:
 *
 *   API_VERSION_ORIGINAL                  (void* out, const void** in)
 *   API_VERSION_STATUS_RETURNING          (out, in, XlaCustomCallStatus* status)
 *   API_VERSION_STATUS_RETURNING_UNIFIED  (out, in, const char* opaque, size_t length, status)
 *
 * `in` lists the operands' leaves, depth first. `out` is the result's buffer, or a `void**` of its
 * leaves if it is a tuple. Elements narrower than a byte are packed, the first in the lowest bits.
 *
 * A target for the platform "CUDA" enqueues its work on a stream. `buffers` holds the device
 * pointers of the operands' leaves and then of the result's:
 *
 *   API_VERSION_ORIGINAL                  (CUstream, void** buffers, const char* opaque, length)
 *   API_VERSION_STATUS_RETURNING, and ..._UNIFIED   (stream, buffers, opaque, length, status) */
#ifndef XLA_PY_CUSTOM_CALL_H_
#define XLA_PY_CUSTOM_CALL_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starts as success. A target that cannot include this header may call the fields directly. */
typedef struct XlaCustomCallStatus_ XlaCustomCallStatus;
struct XlaCustomCallStatus_ {
  void (*set_failure)(XlaCustomCallStatus* status, const char* message, size_t length);
  void (*set_success)(XlaCustomCallStatus* status);
};

/* The message is copied, up to `length` or a NUL. */
static inline void XlaCustomCallStatusSetFailure(XlaCustomCallStatus* status, const char* message,
                                                 size_t length) {
  status->set_failure(status, message, length);
}

static inline void XlaCustomCallStatusSetSuccess(XlaCustomCallStatus* status) {
  status->set_success(status);
}

/* A library lists its targets as it loads, and `load_library` then asks for the list. */
typedef struct XlaPyTarget {
  const char* name;
  const char* platform;
  void (*function)(void);
  const struct XlaPyTarget* next;
} XlaPyTarget;

/* Weak, so that all the files of a library share one; hidden, so that libraries do not. */
__attribute__((weak, visibility("hidden"))) const XlaPyTarget* xla_py_first_target = NULL;

const XlaPyTarget* XlaPyLibraryTargets(void) __attribute__((weak, visibility("default")));
const XlaPyTarget* XlaPyLibraryTargets(void) { return xla_py_first_target; }

#ifdef __cplusplus
}
#endif

#define XLA_PY_REGISTER_NUMBERED_(symbol, address, platform_name, n)   \
  __attribute__((constructor)) static void xla_py_register_##n(void) { \
    static XlaPyTarget xla_py_target;                                  \
    xla_py_target.name = (symbol);                                     \
    xla_py_target.platform = (platform_name);                          \
    xla_py_target.function = (void (*)(void))(address);                \
    xla_py_target.next = xla_py_first_target;                          \
    xla_py_first_target = &xla_py_target;                              \
  }                                                                    \
  struct XlaPyTarget
#define XLA_PY_REGISTER_(symbol, address, platform, n) \
  XLA_PY_REGISTER_NUMBERED_(symbol, address, platform, n)

/* Use these at file scope. `symbol` and `platform` are string literals. */
#define XLA_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(symbol, address, platform) \
  XLA_PY_REGISTER_(symbol, address, platform, __COUNTER__)
#define XLA_REGISTER_CUSTOM_CALL_TARGET(function, platform) \
  XLA_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(#function, function, platform)
#define XLA_CPU_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(symbol, address) \
  XLA_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(symbol, address, "Host")
#define XLA_CPU_REGISTER_CUSTOM_CALL_TARGET(function) \
  XLA_CPU_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM(#function, function)
#define REGISTER_CUSTOM_CALL_TARGET_WITH_SYM XLA_CPU_REGISTER_CUSTOM_CALL_TARGET_WITH_SYM
#define REGISTER_CUSTOM_CALL_TARGET XLA_CPU_REGISTER_CUSTOM_CALL_TARGET

#endif /* XLA_PY_CUSTOM_CALL_H_ */
