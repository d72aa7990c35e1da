// Batches of small real matrices, with one matrix in each vector lane. Lanes never mix, so a
// matrix's result does not depend on its neighbours.
#ifndef XLA_PY_LIBRARY_LANES_H_
#define XLA_PY_LIBRARY_LANES_H_

#include <cmath>

#include "isa.h"
#include "lapack.h"
#include "tile.h"

namespace xla_py::library {

template <class V>
using LaneOf = std::decay_t<decltype(V{}[0])>;

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

// All ones or all zeros in each lane. Masks come from arithmetic, since GCC scalarises comparisons
// that were written for the baseline.
template <class V>
using Mask = Vector<std::conditional_t<sizeof(LaneOf<V>) == 4, int32_t, int64_t>, sizeof(V)>;

template <class V>
Mask<V> IsNegative(const V& x) {
  return Mask<V>(x) >> (8 * sizeof(LaneOf<V>) - 1);
}

// Either answer may come for a NaN.
template <class V>
Mask<V> Less(const V& a, const V& b) {
  return IsNegative(a - b);
}

template <class V>
V Select(const Mask<V>& mask, const V& yes, const V& no) {
  return V((Mask<V>(yes) & mask) | (Mask<V>(no) & ~mask));
}

template <class V>
void SwapWhere(const Mask<V>& mask, V* a, V* b, int count = 1) {
  for (int i = 0; i < count; ++i) {
    const Mask<V> difference = (Mask<V>(a[i]) ^ Mask<V>(b[i])) & mask;
    a[i] = V(Mask<V>(a[i]) ^ difference);
    b[i] = V(Mask<V>(b[i]) ^ difference);
  }
}

template <class V>
V Abs(const V& x) {
  return V(Mask<V>(x) & ~Mask<V>(-V{}));
}

// x, negated where `sign` is negative.
template <class V>
V TimesSign(const V& x, const V& sign) {
  return V(Mask<V>(x) ^ (Mask<V>(sign) & Mask<V>(-V{})));
}

// Compares magnitudes, among which NaN is the greatest.
template <class V>
Mask<V> Smaller(const V& a, const V& b) {
  return IsNegative(Mask<V>(Abs(a)) - Mask<V>(Abs(b)));
}

template <class V>
Mask<V> IsNonzero(const V& x) {
  return Smaller(V{}, x);
}

// Whether a sum of squares has neither overflowed nor lost digits to underflow.
template <class V>
Mask<V> IsAccurate(const V& squares) {
  using Limits = std::numeric_limits<LaneOf<V>>;
  return Smaller(V{} + Limits::min() / Limits::epsilon(), squares) &
         Smaller(squares, V{} + Limits::max());
}

template <class M>
bool Any(const M& mask) {
  if constexpr (sizeof(M) == 16) {
    const auto halves = Vector<int64_t, 16>(mask);
    return halves[0] | halves[1];
  } else {
    using Half = Vector<int64_t, sizeof(M) / 2>;
    return Any(Load<Half>(&mask) | Load<Half>(reinterpret_cast<const char*>(&mask) + sizeof(Half)));
  }
}

template <class V>
void TakeRoot(V& x) {
  for (int lane = 0; lane < kLanesOf<V>; ++lane) x[lane] = std::sqrt(x[lane]);
}

#ifdef __x86_64__
// The loop above stays scalar, because std::sqrt may set errno.
#define XLA_PY_ROOT(T, bytes, features, instruction)                            \
  __attribute__((target(features))) inline void TakeRoot(Vector<T, bytes>& x) { \
    asm(instruction " %1, %0" : "=v"(x) : "v"(x));                              \
  }
XLA_PY_ROOT(float, 32, XLA_PY_AVX2, "vsqrtps")
XLA_PY_ROOT(double, 32, XLA_PY_AVX2, "vsqrtpd")
XLA_PY_ROOT(float, 64, XLA_PY_AVX512, "vsqrtps")
XLA_PY_ROOT(double, 64, XLA_PY_AVX512, "vsqrtpd")
#undef XLA_PY_ROOT
#endif

template <class V>
V Sqrt(const V& square) {
  V x = square;
  TakeRoot(x);
  return x;
}

template <class T>
bool FitsLanes(const Batch& batch, int order) {
  constexpr int64_t kLeastBatch = 4;
  return !kIsComplex<T> && batch.count >= kLeastBatch && batch.size > 0 &&
         batch.size <= order * order;
}

// The matrices from `first` on, one in each lane.
template <class T, int kBytes>
struct Lanes {
  using V = Vector<T, kBytes>;
  int64_t first;
  int used;
  Mask<V> refused{};  // These lanes are not written, and their matrices are done another way.

  void Read(Each<const T> from, V* to) const { TileOf(from.size).Read(from.data, to, 1); }

  void Write(const V* from, Each<T> to) const {
    if (!Any(refused)) return TileOf(to.size).Write(from, 1, to.data);
    for (int lane = 0; lane < used; ++lane) {
      for (int64_t i = 0; i < to.size && !refused[lane]; ++i) to[first + lane][i] = from[i][lane];
    }
  }

 private:
  Tile<T, kBytes> TileOf(int64_t size) const {
    return {used, size, 1, [&](int lane) { return (first + lane) * size; }};
  }
};

// Runs `together(lanes, vectors)` on the whole batch, with `room` vectors to work in, and then
// `alone(i)` on each matrix that it refused, such as a singular one. `cost` is as for ForRanges.
template <class T, class Together>
void ForLanes(const Batch& batch, int64_t cost, int64_t room, const Together& together,
              Callback<int64_t> alone) {
  if constexpr (!kIsComplex<T>) {
    constexpr int kMaxLanes = 16, kRoomOnStack = 128;
    const int64_t grain = kMaxLanes * Grain(1 << 13, cost);
    batch.team.ForRanges(batch.count, grain, [&](int64_t begin, int64_t end) {
      alignas(64) T stack[kRoomOnStack * kMaxLanes];
      ffi::Scratch<T> heap(nullptr, nullptr);
      if (room > kRoomOnStack) heap = batch.team.Allocate<T>(room * kMaxLanes);
      T* const memory = heap ? heap.get() : stack;
      Vectorized([&](auto bytes) {
        constexpr int64_t kLanes = bytes / sizeof(T);
        for (int64_t first = begin; first < end; first += kLanes) {
          Lanes<T, bytes> lanes{first, static_cast<int>(std::min(kLanes, end - first))};
          together(lanes, reinterpret_cast<Vector<T, bytes>*>(memory));
          if (!Any(lanes.refused)) continue;
          for (int lane = 0; lane < lanes.used; ++lane) {
            if (lanes.refused[lane]) alone(first + lane);
          }
        }
      });
    });
  }
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_LANES_H_
