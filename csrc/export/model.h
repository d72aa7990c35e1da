// What an exported library knows of its module. `backends/cpu/export/description.py` writes these structs
// as data, in which every field has eight bytes.
#ifndef XLA_PY_EXPORT_MODEL_H_
#define XLA_PY_EXPORT_MODEL_H_

#include <cstdint>
#include <string>

#include "xla_py/context.h"

struct XlaPyTarget;

namespace xla_py::exported {

template <class T>
struct Span {
  const T* data;
  int64_t size;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
};

inline std::string String(Span<char> text) { return {text.begin(), text.end()}; }

// Present if `word` has `bit` set. On x86-64 the word is a register of a CPUID leaf, and the system
// must also save the registers in `saved_state`. On AArch64, `leaf` is a key of `getauxval`.
struct Feature {
  Span<char> name;
  int64_t leaf, subleaf, word, bit, saved_state;
};

// An argument or a result. The alignment is zero if it has no bytes, and any pointer will do.
struct Leaf {
  Span<char> name;
  int64_t alignment, bytes;
};

struct SiteBuffer {
  int64_t dtype;
  Span<int64_t> dims;
};

struct SiteAttribute {
  Span<char> name;
  int64_t kind, dtype, count;
  Span<char> bytes;
  Span<SiteAttribute> entries;
};

struct Site {
  Span<char> target;
  int64_t is_builtin, api_version, tuple_result;
  Span<SiteBuffer> operands, results;
  Span<char> opaque;
  Span<SiteAttribute> attributes;
};

struct Routine {
  Span<char> name;
  void* address;
};

struct Model {
  XlaPyEntry entry;
  int64_t arena_bytes, worker_bytes;
  Span<char> cpu;
  Span<Feature> features;
  Span<Leaf> args, results;
  Span<const void*> constants;
  Span<Site> sites;
  Span<Routine> routines;                // LAPACK's.
  const XlaPyTarget* (*user_targets)();  // Null if every site is a built-in.
};

// One pointer for each site, valid until FreeSites. Throws if a target is missing. Weak, since a
// module without sites is linked without the custom-call host.
__attribute__((weak)) const XlaPyCallSite* const* BindSites(const Model& model);
__attribute__((weak)) void FreeSites();

}  // namespace xla_py::exported

#endif  // XLA_PY_EXPORT_MODEL_H_
