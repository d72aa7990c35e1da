// Householder reflectors of small matrices, with LAPACK's signs and storage. A T may be a vector,
// with an element of a different matrix in each lane.
#ifndef XLA_PY_LIBRARY_REFLECTORS_H_
#define XLA_PY_LIBRARY_REFLECTORS_H_

#include "lanes.h"

namespace xla_py::library {

template <class T>
Real<T> SumOfSquares(const T* x, int n, Real<T> unit) {
  Real<T> sum = 0;
  for (int i = 0; i < n; ++i) sum += std::real(Times(x[i] / unit, Conj(x[i] / unit)));
  return sum;
}

template <class T>
Real<T> Norm(const T* x, int n) {
  using Limits = std::numeric_limits<Real<T>>;
  const Real<T> sum = SumOfSquares(x, n, 1);
  if (!(sum < Limits::min() / Limits::epsilon() || sum > Limits::max())) return std::sqrt(sum);
  Real<T> unit = Limits::min();
  for (int i = 0; i < n; ++i) unit = std::max(unit, std::abs(x[i]));
  return unit * std::sqrt(SumOfSquares(x, n, unit));
}

// Turns x into its image and then the reflector, whose first element is an implicit 1, with
// LAPACK's choice of signs. Returns tau.
template <class T>
T MakeReflector(T* x, int n) {
  const T first = x[0];
  if (std::imag(first) == 0 && std::all_of(x + 1, x + n, [](T v) { return v == T{}; })) return 0;
  const Real<T> image = -std::copysign(Norm(x, n), std::real(first));
  using Limits = std::numeric_limits<Real<T>>;
  if (const Real<T> tiny = Limits::min() / Limits::epsilon(); std::abs(image) < tiny) {
    for (int i = 0; i < n; ++i) x[i] /= tiny;  // A subnormal image has too few digits.
    const T tau = MakeReflector(x, n);
    x[0] *= tiny;
    return tau;
  }
  const T tau = Real<T>{1} - first / image, inverse = Real<T>{-1} / tau;
  for (int i = 1; i < n; ++i) x[i] = Times(x[i] / image, inverse);
  x[0] = image;
  return tau;
}

// The same for lanes. Those that would need scaling are refused.
template <class V>
V MakeReflectorOfLanes(V* x, int n, Mask<V>& refused) {
  const V first = x[0];
  V squares = first * first;
  Mask<V> needed{};
  for (int i = 1; i < n; ++i) squares += x[i] * x[i], needed |= IsNonzero(x[i]);
  if (!Any(needed)) return V{};
  refused |= needed & ~IsAccurate(squares);
  const V image = -TimesSign(Sqrt(squares), first), scale = 1 / (first - image);
  for (int i = 1; i < n; ++i) x[i] = Select(needed, x[i] * scale, x[i]);
  x[0] = Select(needed, image, first);
  return Select(needed, (image - first) / image, V{});
}

// Applies reflector j, which is kept in column j, to the later columns. A tau of 0 leaves them as
// they are, even if they are not finite.
template <class T>
void Reflect(T* a, int m, int n, int j, const T& tau) {
  const auto changed = [&](const T& after, const T& before) {
    if constexpr (std::is_class_v<T> || std::is_floating_point_v<T>) {
      return tau != T{} ? after : before;
    } else {
      return Select(IsNonzero(tau), after, before);
    }
  };
  const T* const v = a + j * m;
  for (int c = j + 1; c < n; ++c) {
    T* const column = a + c * m;
    T dot = column[j];
    for (int i = j + 1; i < m; ++i) dot += Times(Conj(v[i]), column[i]);
    dot = Times(tau, dot);
    column[j] = changed(column[j] - dot, column[j]);
    for (int i = j + 1; i < m; ++i) column[i] = changed(column[i] - Times(v[i], dot), column[i]);
  }
}

template <class V>
void QrOfLanes(V* a, int m, int n, V* taus, Mask<V>& refused) {
  for (int j = 0; j < std::min(m, n); ++j) {
    taus[j] = MakeReflectorOfLanes(a + j + j * m, m - j, refused);
    Reflect(a, m, n, j, taus[j]);
  }
}

// From the last of k reflectors to the first, each giving way to its column of the product.
template <class T>
void MultiplyReflectors(T* a, int m, int n, const T* taus, int k) {
  for (int j = n - 1; j >= 0; --j) {
    T* const column = a + j * m;
    const T tau = j < k ? taus[j] : T{};
    if (j < k) Reflect(a, m, n, j, tau);
    for (int i = 0; i < m; ++i) column[i] = i > j && j < k ? Times(-tau, column[i]) : T{};
    if constexpr (std::is_class_v<T>) {
      column[j] = T{1} - tau;
    } else {
      column[j] = 1 - tau;
    }
  }
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_REFLECTORS_H_
