// The threads that work on one task: the whole pool, or the calling thread alone.
#ifndef XLA_PY_LIBRARY_TEAM_H_
#define XLA_PY_LIBRARY_TEAM_H_

#include <algorithm>
#include <cstdint>

#include "../ffi.h"

namespace xla_py::library {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A function that is borrowed for the length of a call. It is much cheaper to compile than a
// std::function, and never allocates.
template <class... Args>
class Callback {
 public:
  template <class Function>
  Callback(const Function& function)
      : function_(&function),
        invoke_([](const void* f, Args... args) { (*static_cast<const Function*>(f))(args...); }) {}

  void operator()(Args... args) const { invoke_(function_, args...); }

 private:
  const void* function_;
  void (*invoke_)(const void*, Args...);
};

using Ranges = Callback<int64_t, int64_t>;

class Team {
 public:
  explicit Team(const ffi::Call& call) : Team(call, call.workers()) {}

  int64_t size() const { return size_; }

  // The team to use inside a parallel loop.
  Team Solo() const { return Team(call_, 1); }

  template <class T>
  ffi::Scratch<T> Allocate(int64_t count) const {
    return call_.Allocate<T>(std::max<int64_t>(count, 1));
  }

  // For work that is worth sharing anyway: a grain down to a quarter as large, and a multiple of
  // `unit`, if threads would otherwise get none.
  int64_t Finer(int64_t grain, int64_t count, int64_t unit) const {
    if (count <= grain) return grain;
    return std::min(grain, CeilDiv(std::max(CeilDiv(count, size_), grain / 4), unit) * unit);
  }

  // Runs `body(begin, end)` on ranges that cover [0, count) and start at multiples of `grain`.
  // How many grains a range has depends on the threads; results must not.
  void ForRanges(int64_t count, int64_t grain, Ranges body) const;

 private:
  Team(const ffi::Call& call, int64_t size) : call_(call), size_(size) {}

  const ffi::Call& call_;
  int64_t size_;
};

// How many items of `cost` each make up `budget`; at least one.
constexpr int64_t Grain(int64_t budget, int64_t cost) {
  return std::max<int64_t>(1, budget / std::max<int64_t>(1, cost));
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_TEAM_H_
