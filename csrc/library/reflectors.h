// Householder reflectors of small matrices, with LAPACK's signs and storage. A T may be a vector,
// with an element of a different matrix in each lane.
#ifndef XLA_PY_LIBRARY_REFLECTORS_H_
#define XLA_PY_LIBRARY_REFLECTORS_H_

#include "lanes.h"

namespace xla_py::library {

// Turns x into its image and then the reflector, whose first element is an implicit 1. Returns
// tau. Lanes that would need scaling are refused.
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
