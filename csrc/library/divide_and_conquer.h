// Spectra of real tridiagonal and bidiagonal matrices, which have the diagonal d and the elements e
// beside it. They are divided as LAPACK divides them, which gives the vectors its signs.
#ifndef XLA_PY_LIBRARY_DIVIDE_AND_CONQUER_H_
#define XLA_PY_LIBRARY_DIVIDE_AND_CONQUER_H_

#include <numeric>
#include <vector>

#include "blocks.h"

namespace xla_py::library {

// Each returns `info`, and leaves the values in d. With null for the vectors, which are n x n, the
// values are in LAPACK's order; otherwise they are in none.
template <class T>
struct DivideAndConquer {
  static int Eigh(const Team& team, int n, T* d, T* e, T* vectors);
  static int Svd(const Team& team, bool lower, int n, T* d, T* e, T* u, T* vt);
};

// The positions of the values, from the least to the greatest, counted from `base`.
template <class T>
std::vector<int> AscendingOrder(const T* values, int n, int base = 0) {
  std::vector<int> order(n);
  std::iota(order.begin(), order.end(), base);
  std::stable_sort(order.begin(), order.end(),
                   [&](int i, int j) { return values[i - base] < values[j - base]; });
  return order;
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_DIVIDE_AND_CONQUER_H_
