/* The contract between generated code and whatever hosts it. */
#ifndef XLA_PY_CONTEXT_H_
#define XLA_PY_CONTEXT_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { XLA_PY_OK = 0, XLA_PY_FAILED = 1, XLA_PY_CANCELLED = 2 } XlaPyStatus;

typedef struct XlaPyContext XlaPyContext;
typedef struct XlaPyCallSite XlaPyCallSite;

/* Runs blocks [begin, end). No two tasks of one parallel_for that run at once share a `worker`. */
typedef void (*XlaPyTask)(void* closure, int64_t begin, int64_t end, int64_t worker);

/* One custom call in a program. A host extends this struct with what `invoke` needs. */
struct XlaPyCallSite {
  /* `buffers` has the operands' leaves and then the result's, depth first; a token's is not to be
     read. Returns an XlaPyStatus. */
  int32_t (*invoke)(const XlaPyCallSite* site, XlaPyContext* context, void** buffers);
};

/* What typed handlers may ask about the run of a module that calls them. */
typedef struct {
  /* The same on every device of the run. Zero until a handler asks, if there is one device. */
  int64_t id;
  int32_t replica, partition, replicas, partitions;
  /* The caller's options for this run, as an `XLA_FFI_Attrs`; null if there are none. */
  const void* options;
} XlaPyRun;

/* The state of one call. Generated code reads the first four fields, by offset. */
struct XlaPyContext {
  /* Runs every block of [0, blocks) once, with worker < workers, and returns when all are done. */
  void (*parallel_for)(XlaPyContext* context, XlaPyTask task, void* closure, int64_t blocks);
  const void* const* constants;
  const XlaPyCallSite* const* call_sites;
  /* Loops poll this, and return XLA_PY_CANCELLED once it is not zero. */
  const volatile int32_t* cancel;
  int32_t workers;
  /* XLA's status code for the failure that `fail` is told of; zero if it has none. */
  int32_t failure_code;
  /* Records why `site` is about to return XLA_PY_FAILED. The message is copied. */
  void (*fail)(XlaPyContext* context, const XlaPyCallSite* site, const char* message,
               size_t length);
  /* Temporary memory for custom calls, aligned to 64 bytes; null if there is not enough. */
  void* (*allocate)(size_t bytes);
  void (*release)(void* memory);
  int32_t device_ordinal;
  /* The host's own state. */
  void* host;
  /* The way to the other devices (see collectives.h); null if there are none. */
  struct XlaPyCommunicator* communicator;
  /* The `CUstream` of a custom call on a GPU; null on the CPU. */
  void* stream;
  XlaPyRun run;
};

/* A compiled module. `args` and `results` point to the leaves of the parameters and of the result,
   depth first, each dense in its layout and aligned to its element type. `scratch` is aligned to 64
   bytes and holds the module's arena bytes plus `workers` times its bytes per worker. */
typedef int32_t (*XlaPyEntry)(XlaPyContext* context, void** args, void** results, void* scratch);

#ifdef __cplusplus
}
#endif

#endif /* XLA_PY_CONTEXT_H_ */
