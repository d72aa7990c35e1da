// Factorisations of one large matrix, as calls of BLAS that a team shares out. The blocks depend on
// the shape alone, so the team's size changes no bit of a result. Arguments are as in LAPACK.
#ifndef XLA_PY_LIBRARY_BLOCKED_H_
#define XLA_PY_LIBRARY_BLOCKED_H_

#include "lapack.h"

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
};

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_BLOCKED_H_
