// The process's one pool and allocator, for extensions other than the one that holds them.
#ifndef XLA_PY_SERVICES_H_
#define XLA_PY_SERVICES_H_

#include "allocator.h"
#include "interrupts.h"
#include "run.h"
#include "thread_pool.h"
#include "transpose.h"

namespace xla_py {

struct Services {
  decltype(&Run) run;
  decltype(&Allocate) allocate;
  decltype(&Release) release;
  decltype(&NumThreads) num_threads;
  decltype(&CopyToDense) copy_to_dense;
  decltype(&interrupts::Watch) watch;
  decltype(&interrupts::UnwatchAsGuest) unwatch;
};

// Only the extension that links the core may call this.
inline const Services* OwnServices() {
  static const Services services{
      Run, Allocate, Release, NumThreads, CopyToDense,
      interrupts::Watch, interrupts::UnwatchAsGuest};
  return &services;
}

}  // namespace xla_py

#endif  // XLA_PY_SERVICES_H_
