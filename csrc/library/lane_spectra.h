// Eigenvalues and singular values of batches of small real matrices. `alone(i)` gets the matrices
// that are left to LAPACK: those that are not finite, or whose elements span too wide a range.
#ifndef XLA_PY_LIBRARY_LANE_SPECTRA_H_
#define XLA_PY_LIBRARY_LANE_SPECTRA_H_

#include "lapack.h"

namespace xla_py::library {

template <class T>
struct LaneSpectra {
  // Each returns false, having done nothing, if the batch does not suit vector lanes.
  static bool Eigh(const Batch& batch, bool upper, bool with_vectors, Each<T> a, Each<T> values,
                   Callback<int64_t> alone);
  static bool Svd(const Batch& batch, char mode, Each<T> a, Each<T> values, Each<T> u, Each<T> vt,
                  Callback<int64_t> alone);
};

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_LANE_SPECTRA_H_
