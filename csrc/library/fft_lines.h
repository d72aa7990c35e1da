// Short Fourier transforms, of one line per vector lane, so that no butterfly needs a shuffle.
#ifndef XLA_PY_LIBRARY_FFT_LINES_H_
#define XLA_PY_LIBRARY_FFT_LINES_H_

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "isa.h"
#include "team.h"

namespace xla_py::library {

// A tile of longer lines outgrows the second-level cache.
constexpr int64_t kLongestLine = 2048;

// A line may have one prime factor above this, whose pass is a convolution.
constexpr int kMaxRadix = 151;

// Real and imaginary parts, in separate arrays or else side by side.
template <class T>
struct Planes {
  static Planes Interleaved(T* pairs) { return {pairs, pairs + 1, 2}; }

  T* re;
  T* im;
  int gap = 1;  // From one element to the next.

  Planes operator+(int64_t offset) const { return {re + offset * gap, im + offset * gap, gap}; }
  operator Planes<const T>() const { return {re, im, gap}; }
  // A forward transform between swapped planes is an inverse transform.
  Planes Swapped() const { return {im, re, gap}; }
};

// Where the lines of a three-dimensional family lie.
template <class T>
struct Lines {
  Planes<T> planes;
  std::array<int64_t, 3> line_strides;
  int64_t element_stride;
};

template <class T>
struct LineJob {
  std::array<int64_t, 3> counts;
  Lines<const T> in;
  Lines<T> out;  // Either the same lines as `in`, or apart from all of them.
  T scale = 1;
  Lines<const T> factors{};  // If not null, each result is multiplied by its factor.

  // A real line of 2n is n pairs, and its spectrum n + 1 numbers. `real_roots` are the first n of
  // order 2n, and turn the one's transform into the other's.
  enum Kind { kComplex, kFromReal, kToReal } kind = kComplex;
  Planes<const T> real_roots{};
};

// With a = in[k] and b = conj(other) = conj(in[n - k]), and w = exp(sign pi i k / n), this is
// (a + b) + sign i w (a - b). `c` and `s` are the parts of `sign i w`.
template <class V, class T>
XLA_PY_INLINE std::array<V, 2> Untangled(const V& a_re, const V& a_im, const V& other_re,
                                         const V& other_im, T c, T s) {
  const V sum_re = a_re + other_re, sum_im = a_im - other_im;
  const V gap_re = a_re - other_re, gap_im = a_im + other_im;
  return {sum_re + (gap_re * c - gap_im * s), sum_im + (gap_re * s + gap_im * c)};
}

// exp(-2 pi i k / n), correctly rounded in nearly every case, and exact on the axes.
class UnitRoots {
 public:
  explicit UnitRoots(int64_t n);
  std::array<long double, 2> operator()(int64_t k) const;

 private:
  int64_t n_;
  int shift_ = 0;
  std::vector<std::array<long double, 2>> coarse_, fine_;
};

// The radices of n's passes, in order; empty if n is 1, or no length for one line.
std::vector<int> Radices(int64_t n);

// The least length from n on whose only prime factors are 2, 3 and 5.
int64_t FastLength(int64_t n);

// Element i of the chirp exp(-pi i k² / n), given the roots of order 2n.
inline std::array<long double, 2> Chirp(const UnitRoots& root, int64_t n, int64_t i) {
  return root(__int128{i} * i % (2 * n));
}

template <class T>
class LineTransform {
 public:
  LineTransform(const Team& team, int64_t n);
  void Run(const Team& team, const LineJob<T>& job) const;

 private:
  void PlanConvolution(const Team& team, int64_t prime);
  template <class Z>
  void Convolve(Z* z, Z* work) const;

  int64_t n_;
  std::vector<int> radices_;  // Without the large prime.
  std::vector<std::array<T, 2>> roots_;
  // Where each input goes, so that passes in place leave the results in order.
  std::vector<int32_t> places_;

  // Bluestein's algorithm for the large prime, if there is one.
  std::unique_ptr<LineTransform> convolution_;
  std::vector<std::array<T, 2>> chirp_, spectrum_;
};

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_FFT_LINES_H_
