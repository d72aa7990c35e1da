// Triangular solves of one matrix, on this thread.
#ifndef XLA_PY_LIBRARY_SUBSTITUTION_H_
#define XLA_PY_LIBRARY_SUBSTITUTION_H_

#include "blocks.h"

namespace xla_py::library {

// BLAS's trsm, with an alpha of one. OpenBLAS's runs at a fifth of its gemm's rate on the diagonal
// blocks, so real systems are solved here, with one right side in each vector lane.
template <class T>
void Substitute(char side, char uplo, char trans, char diag, int m, int n, Matrix<T> a,
                Matrix<T> b);

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_SUBSTITUTION_H_
