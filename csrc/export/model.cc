// The functions of an exported library. The export gives them the model's name, and makes every
// other symbol local, so that each model in a program has a runtime of its own.
#include "model.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "allocator.h"
#include "run.h"
#include "thread_pool.h"

extern "C" const xla_py::exported::Model xla_py_model;

// Frees what the C++ library sets aside for exceptions. We hold a private copy of it.
namespace __gnu_cxx {
__attribute__((weak)) void __freeres() noexcept;
}

namespace xla_py::exported {
namespace {

// These two are public; `backends/cpu/export/header.py` declares them.
enum Status { kOk, kFailed, kInvalidArgument, kOutOfMemory, kUnsupportedCpu };

struct Options {
  int threads;
  void* scratch;
  size_t scratch_bytes;
};

constexpr size_t kScratchAlignment = 64;
constexpr size_t kStackScratchBytes = 2048;

const Model& model = xla_py_model;
thread_local char last_error[1024];

struct Error {
  Status status;
  std::string message;
};

bool IsPresent(const Feature& feature) {
#if defined(__x86_64__)
  unsigned words[4];
  if (feature.saved_state) {
    __cpuid(1, words[0], words[1], words[2], words[3]);
    if (!(words[2] & bit_OSXSAVE)) return false;
    asm volatile("xgetbv" : "=a"(words[0]), "=d"(words[3]) : "c"(0));
    if (~words[0] & feature.saved_state) return false;
  }
  return __get_cpuid_count(feature.leaf, feature.subleaf, words, words + 1, words + 2, words + 3) &&
         words[feature.word] >> feature.bit & 1;
#else
  return getauxval(feature.leaf) >> feature.bit & 1;
#endif
}

void CheckCpu() {
  std::string missing;
  for (const Feature& feature : model.features) {
    if (!IsPresent(feature)) missing += (missing.empty() ? "" : ", ") + String(feature.name);
  }
  if (missing.empty()) return;
  throw Error{kUnsupportedCpu, "the model was exported for " + String(model.cpu) +
                                   ", and this CPU lacks " + missing};
}

// Exit handlers run before a library's destructors when the process exits, and after them when the
// library is unloaded. Only then is it sure that no call is running, and that none will follow.
bool is_exiting = false;

__attribute__((destructor)) void FreeAllIfUnloaded() {
  if (is_exiting) return;
  StopPool();
  if (FreeSites) FreeSites();
  ReleaseCachedMemory();
  if (__gnu_cxx::__freeres) __gnu_cxx::__freeres();
}

// Made by the first call. If that throws, the next call tries again.
const Code& PreparedCode() {
  static const Code code = [] {
    CheckCpu();
    std::atexit([] { is_exiting = true; });
    return Code{model.entry, model.constants.data, model.sites.size ? BindSites(model) : nullptr};
  }();
  return code;
}

void CheckPointers(Span<Leaf> leaves, const void* const* pointers) {
  for (int64_t i = 0; i < leaves.size; ++i) {
    const auto [name, alignment, bytes] = leaves.data[i];
    if (!alignment) continue;
    if (!pointers || !pointers[i]) throw Error{kInvalidArgument, String(name) + " is null"};
    if (reinterpret_cast<uintptr_t>(pointers[i]) & (alignment - 1)) {
      throw Error{kInvalidArgument,
                  String(name) + " is not aligned to " + std::to_string(alignment) + " bytes"};
    }
  }
}

struct Extent {
  uintptr_t start, end;
  const Leaf* leaf;
  bool is_result;
};

// In order of address, a result must start after all that came before, and an argument after the
// results that did.
void CheckOverlaps(const void* const* args, void* const* results) {
  constexpr size_t kOnStack = 32;
  const size_t most = model.args.size + model.results.size;
  Extent on_stack[kOnStack];
  std::vector<Extent> on_heap(most > kOnStack ? most : 0);
  Extent* const first = on_heap.empty() ? on_stack : on_heap.data();
  Extent* last = first;
  const auto add = [&](Span<Leaf> leaves, const void* const* pointers, bool is_result) {
    for (int64_t i = 0; i < leaves.size; ++i) {
      if (!leaves.data[i].bytes) continue;
      const auto start = reinterpret_cast<uintptr_t>(pointers[i]);
      *last++ = {start, start + leaves.data[i].bytes, leaves.data + i, is_result};
    }
  };
  add(model.args, args, false);
  add(model.results, results, true);
  std::sort(first, last, [](const Extent& a, const Extent& b) { return a.start < b.start; });
  const Extent* furthest = first;
  for (const Extent* next = first + 1; next < last; ++next) {
    if (next->start < furthest->end && (next->is_result || furthest->is_result)) {
      throw Error{kInvalidArgument,
                  String(next->leaf->name) + " overlaps " + String(furthest->leaf->name)};
    }
    if (next->end > furthest->end) furthest = next;
  }
}

int Workers(int threads) { return threads > 0 ? std::min(threads, kMaxThreads) : NumThreads(); }

size_t ScratchBytes(int workers) { return model.arena_bytes + workers * model.worker_bytes; }

void CheckOptions(const Options& options, size_t needed) {
  if (options.threads < 0) throw Error{kInvalidArgument, "threads must not be negative"};
  if (!options.scratch) return;
  if (reinterpret_cast<uintptr_t>(options.scratch) % kScratchAlignment) {
    throw Error{kInvalidArgument, "scratch is not aligned to 64 bytes"};
  }
  if (options.scratch_bytes < needed) {
    throw Error{kInvalidArgument, "scratch has " + std::to_string(options.scratch_bytes) +
                                      " bytes, but the call needs " + std::to_string(needed)};
  }
}

std::string FailureOf(const Code& code, const Invocation& invocation) {
  for (int64_t i = 0; i < model.sites.size; ++i) {
    if (code.call_sites[i] != invocation.failed_site) continue;
    const std::string target = String(model.sites.data[i].target);
    return "custom call \"" + target + "\" failed: " + invocation.failure;
  }
  return invocation.failure;
}

void Call(const void* const* args, void* const* results, const Options& options) {
  const Code& code = PreparedCode();
  Invocation invocation;
  invocation.args = const_cast<void**>(args);
  invocation.results = const_cast<void**>(results);
  invocation.workers = Workers(options.threads);
  const size_t bytes = ScratchBytes(invocation.workers);
  CheckOptions(options, bytes);
  CheckPointers(model.args, args);
  CheckPointers(model.results, results);
  CheckOverlaps(args, results);

  alignas(kScratchAlignment) char on_stack[kStackScratchBytes];
  std::unique_ptr<void, void (*)(void*)> allocated(nullptr, Release);
  invocation.scratch = options.scratch ? options.scratch : on_stack;
  if (!options.scratch && bytes > sizeof on_stack) {
    allocated.reset(invocation.scratch = Allocate(bytes));
    if (!allocated) {
      throw Error{kOutOfMemory, "cannot allocate " + std::to_string(bytes) + " bytes of scratch"};
    }
  }
  if (Run(code, invocation) != XLA_PY_OK) throw Error{kFailed, FailureOf(code, invocation)};
}

Status Report(Status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int xla_py_model_call(const void* const* args, void* const* results, const void* options) {
  try {
    Call(args, results, options ? *static_cast<const Options*>(options) : Options{});
    return kOk;
  } catch (const Error& error) {
    return Report(error.status, error.message.c_str());
  } catch (const std::bad_alloc&) {
    return Report(kOutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    return Report(kFailed, error.what());
  }
}

size_t xla_py_model_scratch_bytes(int threads) {
  // A multiple of the alignment, and not zero, as `aligned_alloc` wants.
  return (ScratchBytes(Workers(threads)) / kScratchAlignment + 1) * kScratchAlignment;
}

const char* xla_py_model_error() { return last_error; }
}
#pragma GCC visibility pop

}  // namespace xla_py::exported
