#include "substitution.h"

#include "tile.h"

namespace xla_py::library {
namespace {

constexpr int kMaxOrder = 256, kLeastSystems = 4;

// A lower triangle, by way of strides that may transpose or reverse the matrix.
template <class T>
struct Triangle {
  const T* data;
  int64_t row_stride, column_stride;
  bool unit;

  T operator()(int i, int j) const { return data[i * row_stride + j * column_stride]; }
};

// Finds the unknowns from `first` on, given the earlier ones. Each is kWidth vectors of `x`.
template <int kRows, int kWidth, class T, class V>
void SolveRows(const Triangle<T>& a, int first, V* x) {
  V rest[kRows * kWidth];
  XLA_PY_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) rest[i] = x[first * kWidth + i];
  for (int j = 0; j < first; ++j) {
    XLA_PY_UNROLL
    for (int i = 0; i < kRows * kWidth; ++i) {
      rest[i] -= a(first + i / kWidth, j) * x[j * kWidth + i % kWidth];
    }
  }
  XLA_PY_UNROLL
  for (int i = 0; i < kRows * kWidth; ++i) {
    const int row = first + i / kWidth;
    XLA_PY_UNROLL
    for (int j = 0; j < i / kWidth; ++j) {
      rest[i] -= a(row, first + j) * rest[j * kWidth + i % kWidth];
    }
    if (!a.unit) rest[i] /= a(row, row);
    x[first * kWidth + i] = rest[i];
  }
}

// Unknown i of system s is at `b[i * along + s * across]`.
template <class T>
void SolveInLanes(Triangle<T> a, int order, int systems, bool forward, T* b, int64_t along,
                  int64_t across) {
  Vectorized([=](auto bytes) {
    constexpr int kRows = 4, kWidth = 2, kLanes = bytes / sizeof(T);
    Vector<T, bytes> x[kMaxOrder * kWidth];
    auto* const start = forward ? x : x + (order - 1) * kWidth;
    const int step = forward ? kWidth : -kWidth;
    for (int first = 0; first < systems; first += kWidth * kLanes) {
      const auto for_tiles = [&](const auto& move) {
#pragma GCC unroll 1
        for (int part = 0; part < kWidth; ++part) {
          const int at = std::min(first + part * kLanes, systems - 1);
          const auto place = [&](int lane) { return (at + lane) * across; };
          move(Tile<T, bytes>(std::min(kLanes, systems - at), order, along, place), start + part);
        }
      };
      for_tiles([&](const auto& tile, auto* to) { tile.Read(b, to, step); });
      int row = 0;
      for (; row < order % kRows; ++row) SolveRows<1, kWidth>(a, row, x);
      for (; row < order; row += kRows) SolveRows<kRows, kWidth>(a, row, x);
      for_tiles([&](const auto& tile, auto* from) { tile.Write(from, step, b); });
    }
  });
}

}  // namespace

template <class T>
void Substitute(char side, char uplo, char trans, char diag, int m, int n, Matrix<T> a,
                Matrix<T> b) {
  static const Routine<T> trsm("trsm");
  if constexpr (!kIsComplex<T>) {
    const bool left = side == 'L', turned = (trans != 'N') == left;
    const bool forward = (uplo == 'L') != turned;
    const int order = left ? m : n, systems = left ? n : m;
    if (order > 0 && order <= kMaxOrder && systems >= kLeastSystems) {
      const int64_t sign = forward ? 1 : -1, corner = forward ? 0 : order - 1;
      const Triangle<T> lower{&a(corner, corner), sign * (turned ? a.ld : 1),
                              sign * (turned ? 1 : a.ld), diag == 'U'};
      return SolveInLanes(lower, order, systems, forward, b.data, left ? 1 : b.ld, left ? b.ld : 1);
    }
  }
  trsm(side, uplo, trans, diag, m, n, T{1}, a.data, a.ld, b.data, b.ld);
}

#define XLA_PY_INSTANTIATE(T) \
  template void Substitute(char, char, char, char, int, int, Matrix<T>, Matrix<T>);
XLA_PY_INSTANTIATE(float)
XLA_PY_INSTANTIATE(double)
XLA_PY_INSTANTIATE(std::complex<float>)
XLA_PY_INSTANTIATE(std::complex<double>)
#undef XLA_PY_INSTANTIATE

}  // namespace xla_py::library
