// Cholesky and LU factorisation, and triangular solves. A library call costs more than a small
// matrix does, so those are done here: real batches with one matrix in each vector lane.
#include <cmath>

#include "blocked.h"
#include "lanes.h"
#include "substitution.h"

namespace xla_py::library {
namespace {

// The orders up to which the code here beats OpenBLAS.
constexpr int kScalarOrder = 8;
constexpr int kLaneOrder = 32;
constexpr int kLaneOrderOfLu = 20;

// From this order on, a matrix is cut into blocks.
constexpr int kBlockedOrder = 192;

template <class T>
struct View {
  T* data;
  int64_t row_stride, column_stride;

  T& operator()(int i, int j) const { return data[i * row_stride + j * column_stride]; }
  View Transposed(bool yes) const { return yes ? View{data, column_stride, row_stride} : *this; }
};

// Runs `body(n)`, with the commonest small orders as constants, so that its loops unroll.
template <class Body>
__attribute__((flatten)) auto WithOrder(int n, const Body& body) {
  if (n == 2) return body(2);
  if (n == 3) return body(3);
  if (n == 4) return body(4);
  if (n == 6) return body(6);
  return body(n);
}

// In what follows a T may also be a vector, with an element of a different matrix in each lane.

// What remains of a(i, j) once the columns before j are factored.
template <class T>
T CholeskyResidual(View<T> a, int i, int j) {
  T residual = a(i, j);
  for (int p = 0; p < j; ++p) residual -= Times(a(i, p), Conj(a(j, p)));
  return residual;
}

// Like OpenBLAS, this passes NaN on instead of failing.
template <class T>
int Cholesky(View<T> a, int n) {
  for (int j = 0; j < n; ++j) {
    const Real<T> square = std::real(CholeskyResidual(a, j, j));
    const Real<T> pivot = square <= 0 ? square : std::sqrt(square);
    a(j, j) = pivot;
    if (square <= 0) return j + 1;
    for (int i = j + 1; i < n; ++i) a(i, j) = CholeskyResidual(a, i, j) / pivot;
  }
  return 0;
}

template <class V>
void CholeskyOfLanes(View<V> a, int n) {
  for (int j = 0; j < n; ++j) {
    const V pivot = a(j, j) = Sqrt(CholeskyResidual(a, j, j));
    for (int i = j + 1; i < n; ++i) a(i, j) = CholeskyResidual(a, i, j) / pivot;
  }
}

template <class T>
void Eliminate(T* a, int m, int n, int j) {
  T* const column = a + j * m;
  const T pivot = column[j];
  for (int i = j + 1; i < m; ++i) column[i] /= pivot;
  for (T* other = column + m; other < a + n * m; other += m) {
    const T factor = other[j];
    for (int i = j + 1; i < m; ++i) other[i] -= Times(column[i], factor);
  }
}

template <class T>
int Lu(T* a, int m, int n, int* pivots) {
  int info = 0;
  for (int j = 0; j < std::min(m, n); ++j) {
    int best = j;
    for (int i = j + 1; i < m; ++i) best = Abs1(a[i + j * m]) > Abs1(a[best + j * m]) ? i : best;
    pivots[j] = best + 1;
    for (int c = 0; c < n; ++c) std::swap(a[j + c * m], a[best + c * m]);
    if (a[j + j * m] != T{}) {
      Eliminate(a, m, n, j);
    } else if (!info) {
      info = j + 1;
    }
  }
  return info;
}

template <class V>
void LuOfLanes(V* a, int m, int n, Mask<V>* pivots) {
  for (int j = 0; j < std::min(m, n); ++j) {
    Mask<V> best = Mask<V>{} + j;
    V greatest = a[j + j * m];
    for (int i = j + 1; i < m; ++i) {
      const Mask<V> better = Smaller(greatest, a[i + j * m]);
      best ^= (best ^ i) & better;
      greatest = Select(better, a[i + j * m], greatest);
    }
    pivots[j] = best;
    for (int i = j + 1; i < m; ++i) {
      const Mask<V> chosen = IsNegative((best ^ i) - 1);
      for (V* column = a; column < a + n * m; column += m) {
        SwapWhere(chosen, column + i, column + j);
      }
    }
    Eliminate(a, m, n, j);
  }
}

// Every triangular solve, as `a x = b` from the left by way of transposed views.
struct TriangularSystem {
  int order, m, n;
  bool left, lower, transposed, conjugated, unit;

  template <class T>
  void Solve(const T* matrix, T* right_sides) const {
    const auto a = View<const T>{matrix, 1, order}.Transposed(transposed == left);
    const auto x = View<T>{right_sides, 1, m}.Transposed(!left);
    const auto entry = [&](int i, int j) { return conjugated ? Conj(a(i, j)) : a(i, j); };
    const bool forward = lower != (transposed == left);
    for (int step = 0; step < order; ++step) {
      const int i = forward ? step : order - 1 - step, first = forward ? 0 : i + 1;
      for (int c = 0; c < (left ? n : m); ++c) {
        T residual = x(i, c);
        for (int j = first; j < first + step; ++j) residual -= Times(entry(i, j), x(j, c));
        x(i, c) = unit ? residual : residual / entry(i, i);
      }
    }
  }
};

// The lanes with a pivot that is zero, infinite or NaN.
template <class V>
Mask<V> HasIrregularPivot(const V* a, int m, int k) {
  const V infinity = V{} + std::numeric_limits<LaneOf<V>>::infinity();
  Mask<V> regular = ~Mask<V>{};
  for (int j = 0; j < k; ++j) regular &= IsNonzero(a[j + j * m]) & Smaller(a[j + j * m], infinity);
  return ~regular;
}

int64_t Cost(const Batch& batch) { return batch.size * (batch.k + 16); }

void ForEachMatrix(const Batch& batch, Callback<int64_t> body) {
  batch.ForRanges(batch.size * (batch.k + 8) + 50, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <class T>
struct Potrf {
  static void Run(const ffi::Call& call) {
    static const Routine<T> potrf("potrf");
    const Batch batch(call);
    batch.RequireSquare();
    const int n = batch.n;
    const char uplo = batch.Letter("uplo", "LU");
    const auto a = batch.InOut<T>(0, 0, batch.size);
    const auto info = batch.Zeroed<int>(1, 1);
    const auto alone = [&](int64_t i) {
      if (n > kScalarOrder) return potrf(uplo, n, a[i], n, info[i]);
      *info[i] = WithOrder(n, [&](int order) {
        return Cholesky(View<T>{a[i], 1, order}.Transposed(uplo == 'U'), order);
      });
    };
    const auto together = [=](auto& lanes, auto* v) {
      lanes.Read({a.data, a.size}, v);
      CholeskyOfLanes(View<std::decay_t<decltype(*v)>>{v, 1, n}.Transposed(uplo == 'U'), n);
      lanes.refused = HasIrregularPivot(v, n, n);
      lanes.Write(v, a);
    };
    if (n >= kBlockedOrder) {
      return batch.ForEachLarge([&](int64_t i, const Team& team) {
        *info[i] = Blocked<T>::Cholesky(team, uplo, n, a[i]);
      });
    }
    FitsLanes<T>(batch, kLaneOrder) ? ForLanes<T>(batch, Cost(batch), batch.size, together, alone)
                                    : ForEachMatrix(batch, alone);
  }
};

template <class T>
struct Getrf {
  static void Run(const ffi::Call& call) {
    static const Routine<T> getrf("getrf");
    const Batch batch(call);
    const int m = batch.m, n = batch.n, k = batch.k;
    const auto a = batch.InOut<T>(0, 0, batch.size);
    const auto pivots = batch.Out<int>(1, k), info = batch.Zeroed<int>(2, 1);
    const auto alone = [&](int64_t i) {
      if (batch.size > kScalarOrder * kScalarOrder) return getrf(m, n, a[i], m, pivots[i], info[i]);
      const auto square = [&](int order) { return Lu(a[i], order, order, pivots[i]); };
      *info[i] = m == n ? WithOrder(n, square) : Lu(a[i], m, n, pivots[i]);
    };
    const auto together = [=](auto& lanes, auto* v) {
      Mask<std::decay_t<decltype(*v)>> rows[kLaneOrderOfLu];
      lanes.Read({a.data, a.size}, v);
      LuOfLanes(v, m, n, rows);
      lanes.refused = HasIrregularPivot(v, m, k);
      lanes.Write(v, a);
      for (int lane = 0; lane < lanes.used; ++lane) {
        for (int j = 0; j < k; ++j) pivots[lanes.first + lane][j] = rows[j][lane] + 1;
      }
    };
    if (k >= kBlockedOrder) {
      return batch.ForEachLarge([&](int64_t i, const Team& team) {
        *info[i] = Blocked<T>::Lu(team, m, n, a[i], pivots[i]);
      });
    }
    FitsLanes<T>(batch, kLaneOrderOfLu)
        ? ForLanes<T>(batch, Cost(batch), batch.size, together, alone)
        : ForEachMatrix(batch, alone);
  }
};

template <class T>
struct Trsm {
  static void Run(const ffi::Call& call) {
    const Batch batch(call, 1);
    const char side = batch.Letter("side", "LR"), uplo = batch.Letter("uplo", "LU");
    const char trans = batch.Letter("trans_x", "NTC"), diag = batch.Letter("diag", "NU");
    const int m = batch.m, n = batch.n, order = side == 'L' ? m : n;
    const TriangularSystem system{
        order, m, n, side == 'L', uplo == 'L', trans != 'N', trans == 'C', diag == 'U'};
    const auto a = batch.In<T>(0, int64_t{order} * order);
    const auto b = batch.InOut<T>(1, 0, batch.size);
    const auto alone = [&](int64_t i) {
      if (batch.size * order <= 4 * kScalarOrder * kScalarOrder) return system.Solve(a[i], b[i]);
      Substitute<T>(side, uplo, trans, diag, m, n, {const_cast<T*>(a[i]), order}, {b[i], m});
    };
    const auto together = [=](auto& lanes, auto* v) {
      lanes.Read(a, v);
      lanes.Read({b.data, b.size}, v + a.size);
      system.Solve(v, v + a.size);
      lanes.Write(v + a.size, b);
    };
    if (double(batch.size) * order >= kBlockedOrder * kBlockedOrder * 32) {
      return batch.ForEachLarge([&](int64_t i, const Team& team) {
        Blocked<T>::Solve(team, side, uplo, trans, diag, m, n, a[i], b[i]);
      });
    }
    FitsLanes<T>(batch, kLaneOrder) && order <= kLaneOrder
        ? ForLanes<T>(batch, Cost(batch), a.size + b.size, together, alone)
        : ForEachMatrix(batch, alone);
  }
};

const LapackRegistration<Potrf> kPotrf("potrf");
const LapackRegistration<Getrf> kGetrf("getrf");
const LapackRegistration<Trsm> kTrsm("trsm");

}  // namespace
}  // namespace xla_py::library
