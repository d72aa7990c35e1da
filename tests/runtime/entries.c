/* Stand-ins for generated code, with the entry of context.h. */
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "xla_py/context.h"

/* (f32[6], f32[6]) -> f32[6] */
int32_t add(XlaPyContext* context, void** args, void** results, void* scratch) {
  for (int i = 0; i < 6; ++i) ((float*)results[0])[i] = ((float*)args[0])[i] + ((float*)args[1])[i];
  return XLA_PY_OK;
}

/* (f32[6], f32[6]) -> f32[6]: the first minus the second reversed, which overlap would spoil. */
int32_t subtract_reversed(XlaPyContext* context, void** args, void** results, void* scratch) {
  float *a = args[0], *b = args[1], *out = results[0];
  for (int i = 0; i < 6; ++i) out[i] = a[i] - b[5 - i];
  return XLA_PY_OK;
}

int32_t nothing(XlaPyContext* context, void** args, void** results, void* scratch) {
  return XLA_PY_OK;
}

/* (pred[]) -> (): spins while the argument is true. */
int32_t spin(XlaPyContext* context, void** args, void** results, void* scratch) {
  while (*(char*)args[0]) {
    if (*context->cancel) return XLA_PY_CANCELLED;
  }
  return XLA_PY_OK;
}

typedef struct {
  XlaPyContext* context;
  atomic_int* visits;
  atomic_int* busy;
  atomic_int faults;
  int nested;
} Visits;

/* It may run on several threads: an outer job that found the pool busy does not hold it. */
static void visit_inner(void* closure, int64_t begin, int64_t end, int64_t worker) {
  *(atomic_long*)closure += end - begin;
}

static void visit(void* closure, int64_t begin, int64_t end, int64_t worker) {
  Visits* v = closure;
  if (begin >= end || worker >= v->context->workers || v->busy[worker]++) v->faults++;
  for (int64_t i = begin; i < end; ++i) v->visits[i]++;
  if (v->nested) {
    atomic_long inner = 0;
    v->context->parallel_for(v->context, visit_inner, &inner, 10);
    if (inner != 10) v->faults++;
  }
  v->busy[worker]--;
}

/* (s64[] blocks, s64[] rounds, pred[] nested) -> (s32[1000] visits, s32[] faults).
   Needs four bytes of scratch for each worker. Round r covers `blocks - r % 2` blocks. */
int32_t count_visits(XlaPyContext* context, void** args, void** results, void* scratch) {
  Visits v = {context, results[0], scratch, (uintptr_t)scratch % 64, *(char*)args[2]};
  memset(results[0], 0, 4000);
  memset(scratch, 0, 4 * context->workers);
  for (int64_t round = 0; round < *(int64_t*)args[1]; ++round) {
    context->parallel_for(context, visit, &v, *(int64_t*)args[0] - round % 2);
  }
  *(int32_t*)results[1] = v.faults;
  return XLA_PY_OK;
}

typedef struct {
  atomic_int arrived;
  int workers;
  float* out;
} Meeting;

static void meet(void* closure, int64_t begin, int64_t end, int64_t worker) {
  Meeting* m = closure;
  volatile float tiny = 1e-38f, third = 1.0f;
  m->arrived++;
  while (m->arrived < m->workers) sched_yield();
  m->out[2 * worker] = tiny / 4;
  m->out[2 * worker + 1] = third / 3;
}

/* () -> f32[workers,2]: returns only if all workers run at once. Each gives a subnormal and 1/3. */
int32_t all_meet(XlaPyContext* context, void** args, void** results, void* scratch) {
  Meeting m = {0, context->workers, results[0]};
  context->parallel_for(context, meet, &m, context->workers);
  return XLA_PY_OK;
}

static void wait_for_others(void* closure, int64_t begin, int64_t end, int64_t worker) {
  atomic_int* done = closure;
  *done += end - begin;
  if (begin == 0) {
    while (*done < 64) sched_yield();
  }
}

/* () -> (): whoever takes block 0 stalls until the rest, its own share included, are done. */
int32_t needs_stealing(XlaPyContext* context, void** args, void** results, void* scratch) {
  atomic_int done = 0;
  context->parallel_for(context, wait_for_others, &done, 64);
  return XLA_PY_OK;
}

#if defined(__x86_64__)
/* Sets the thread's floating-point mode, and returns the one before. */
unsigned swap_float_mode(unsigned mode) {
  unsigned before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode);
  return before & ~0x3fu;
}
#endif
