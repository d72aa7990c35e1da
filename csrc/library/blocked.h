// Factorisations of one large matrix, in blocks that a team shares out. Arguments are as in LAPACK.
#ifndef XLA_PY_LIBRARY_BLOCKED_H_
#define XLA_PY_LIBRARY_BLOCKED_H_

#include "blocks.h"

namespace xla_py::library {

template <class T>
struct Blocked {
  // These two return `info`.
  static int Cholesky(const Team& team, char uplo, int n, T* a);
  static int Lu(const Team& team, int m, int n, T* a, int* pivots);

  static void Solve(const Team& team, char side, char uplo, char trans, char diag, int m, int n,
                    const T* a, T* b);
  static void Qr(const Team& team, int m, int n, T* a, T* taus);
  static void MultiplyReflectors(const Team& team, int m, int n, int k, T* a, const T* taus);

  // Multiplies the m x n matrix c, from the left, by the product of k reflectors.
  static void ApplyReflectors(const Team& team, int m, int n, int k, Matrix<T> reflectors,
                              const T* taus, Matrix<T> c);
};

// These return `info`, and need finite elements that are neither all tiny nor huge.
template <class T>
struct BlockedSpectra {
  static int Eigh(const Team& team, char mode, char uplo, int n, T* a, Real<T>* values);
  static int Svd(const Team& team, char mode, int m, int n, T* a, Real<T>* values, T* u, T* vt);
};

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_BLOCKED_H_
