// Eigenvalues, singular values, and the reductions that lead to them.
#include <cmath>

#include "blocked.h"
#include "lane_spectra.h"

namespace xla_py::library {
namespace {

// The `info` for a matrix with an infinity or a NaN, on which LAPACK may print, or never finish.
constexpr int kNotFinite = -4;

template <class T>
bool IsFinite(const T* a, int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    if (!std::isfinite(std::real(a[i])) || !std::isfinite(std::imag(a[i]))) return false;
  }
  return true;
}

// From this order on, a matrix is cut into blocks.
constexpr int kBlockedOrder = 256;

// Whether the elements are finite, and the greatest is so far from the limits that no scaling is
// needed. `part` is 'L' or 'U' for a triangle.
template <class T>
bool IsModerate(const T* a, int64_t m, int64_t n, char part = 'A') {
  using Limits = std::numeric_limits<Real<T>>;
  const Real<T> least = std::sqrt(Limits::min()) / Limits::epsilon(), most = 1 / least;
  bool none_huge = true, all_tiny = true;
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = part == 'L' ? j : 0; i < (part == 'U' ? j + 1 : m); ++i) {
      none_huge &= Abs1(a[i + j * m]) < most;
      all_tiny &= Abs1(a[i + j * m]) < least;
    }
  }
  return none_huge && !all_tiny;
}

template <class T, bool kDivideAndConquer>
struct Svd {
  static void Run(const ffi::Call& call) {
    static const WholeRoutine<T> whole(kDivideAndConquer ? "gesdd" : "gesvd");
    const Batch b(call);
    const Routine<T>& svd = kDivideAndConquer ? whole.serial() : whole.For(b);
    const char mode = b.Letter("mode", "ASN");
    const int m = b.m, n = b.n;
    const int64_t k = b.k;
    // The vectors that mode N does not compute may have either shape. They can be huge, so
    // their memory is never touched.
    const bool full = mode == 'N' ? call.result(2).size() == b.count * m * m &&
                                        call.result(3).size() == b.count * n * n
                                  : mode == 'A';
    const int vt_rows = full ? n : k, vt_ld = std::max(vt_rows, 1);
    // Divide and conquer keeps square matrices; the other method looks for room for two copies.
    const int64_t each = mode == 'N' ? 0 : Batch::Narrow(kDivideAndConquer ? k * k : b.size);
    const int copies = !kDivideAndConquer ? 2 : kIsComplex<T> ? 5 : 4;
    // A long matrix is first reduced to a square one.
    const Needs needs(copies * each + 7 * k, mode == 'A' ? m + int64_t{n} : 3 * k);
    const auto a = b.InOut<T>(0, 0, b.size);
    const auto s = b.Zeroed<Real<T>>(1, k);
    const auto u = b.Out<T>(2, m * (full ? m : k)), vt = b.Out<T>(3, int64_t{vt_rows} * n);
    const auto info = b.Zeroed<int>(4, 1);
    const bool needs_squares = kDivideAndConquer && mode != 'N';
    const int64_t reals = k * (needs_squares ? std::max(5 * k + 7, 2 * (m + int64_t{n}) + 1) : 7);
    const int64_t spares = kIsComplex<T> ? reals / 2 + 1 : 0;
    const auto routine = [&](int64_t i, const Workspace<T>& w) {
      const auto run = [&](auto... rest) {
        if constexpr (kDivideAndConquer) {
          svd(mode, m, n, a[i], b.ld, s[i], u[i], b.ld, vt[i], vt_ld, rest..., w.integers, info[i]);
        } else {
          svd(mode, mode, m, n, a[i], b.ld, s[i], u[i], b.ld, vt[i], vt_ld, rest..., info[i]);
        }
      };
      if (!w.is_query() && !IsFinite(a[i], b.size)) {
        *info[i] = kNotFinite;
      } else if constexpr (kIsComplex<T>) {
        run(w.work, w.length, w.spare);
      } else {
        run(w.work, w.length);
      }
    };
    const auto alone = [&](int64_t i) { b.ForSome<T>(i, i + 1, needs, spares, 8 * k, routine); };
    if constexpr (!kIsComplex<T> && kDivideAndConquer) {
      if (LaneSpectra<T>::Svd(b, mode, a, s, u, vt, alone)) return;
    }
    const bool is_long = b.size >= std::max<int64_t>(1 << 15, 2 * k * k);
    if (kDivideAndConquer && (k >= kBlockedOrder || is_long)) {
      return b.ForEachLarge([&](int64_t i, const Team& team) {
        if (!IsModerate(a[i], m, n)) return alone(i);
        *info[i] = BlockedSpectra<T>::Svd(team, mode, m, n, a[i], s[i], u[i], vt[i]);
      });
    }
    b.ForEach<T>(needs, spares, 8 * k, routine);
  }
};

template <class T>
using Gesdd = Svd<T, true>;
template <class T>
using Gesvd = Svd<T, false>;

template <class T>
struct Syevd {
  static void Run(const ffi::Call& call) {
    const Batch b(call);
    b.RequireSquare();
    const char mode = b.Letter("mode", "VN"), uplo = b.Letter("uplo", "LU");
    const Needs needs(int64_t{2} * b.n, b.n);  // The panels lie where the vectors will.
    Batch::Narrow(MostReals(b, mode));
    const auto a = b.InOut<T>(0, 0, b.size);
    const auto values = b.Out<Real<T>>(1, b.n);
    const auto info = b.Zeroed<int>(2, 1);
    const auto by_lapack = [&](int64_t begin, int64_t end, char job) {
      static const Routine<T> syevd("syevd");
      const int reals = kIsComplex<T> * Batch::Narrow(MostReals(b, job)), integers = 3 + 5 * b.n;
      b.ForSome<T>(begin, end, needs, reals / 2 + 1, integers, [&](int64_t i, const auto& w) {
        const auto run = [&](auto... spare) {
          syevd(job, uplo, b.n, a[i], b.ld, values[i], w.work, w.length, spare..., w.integers,
                integers, info[i]);
        };
        if constexpr (kIsComplex<T>) {
          run(w.spare, reals);
        } else {
          run();
        }
      });
    };
    // Without vectors, LAPACK can give finite values for a matrix with a NaN.
    const auto alone = [&](int64_t i) { by_lapack(i, i + 1, IsFinite(a[i], b.size) ? mode : 'V'); };
    if constexpr (!kIsComplex<T>) {
      if (LaneSpectra<T>::Eigh(b, uplo == 'U', mode == 'V', a, values, alone)) return;
    }
    if (b.n >= kBlockedOrder) {
      return b.ForEachLarge([&](int64_t i, const Team& team) {
        if (!IsModerate(a[i], b.n, b.n, uplo)) return alone(i);
        *info[i] = BlockedSpectra<T>::Eigh(team, mode, uplo, b.n, a[i], values[i]);
      });
    }
    b.ForRanges(16 * b.size * b.n + 2000, [&](int64_t begin, int64_t end) {
      if (mode == 'V') return by_lapack(begin, end, mode);
      for (int64_t i = begin; i < end; ++i) alone(i);
    });
  }

  static int64_t MostReals(const Batch& b, char mode) {
    return 1 + int64_t{6} * b.n + (mode == 'V' ? 2 * b.size : 0);
  }
};

// For a real matrix, LAPACK stores a conjugate pair of vectors as a real and an imaginary column.
template <class T>
void UnpackEigenvectors(const T* packed, const T* imaginary_parts, int64_t n,
                        std::complex<T>* out) {
  for (int64_t j = 0; j < n; ++j) {
    const bool is_pair = imaginary_parts[j] != 0 && j + 1 < n;
    for (int64_t i = j * n; i < (j + 1) * n; ++i) {
      out[i] = {packed[i], is_pair ? packed[i + n] : 0};
      if (is_pair) out[i + n] = std::conj(out[i]);
    }
    j += is_pair;
  }
}

template <class T>
struct Geev {
  static void Run(const ffi::Call& call) {
    using Complex = std::complex<Real<T>>;
    static const WholeRoutine<T> whole("geev");
    const Batch b(call);
    const Routine<T>& geev = whole.For(b);
    b.RequireSquare();
    const char jobl = b.Letter("compute_left", "VN"), jobr = b.Letter("compute_right", "VN");
    const Needs needs(0, int64_t{5} * b.n);
    const int last = kIsComplex<T> ? 0 : 1;  // Real eigenvalues come as two results.
    const auto in = b.In<T>(0, b.size);
    const auto values = b.Zeroed<T>(0, b.n), imaginary = b.Zeroed<T>(last, b.n);
    const auto left = b.Zeroed<Complex>(last + 1, b.size),
               right = b.Zeroed<Complex>(last + 2, b.size);
    const auto info = b.Out<int>(last + 3, 1);
    const int64_t room = b.size + (kIsComplex<T> ? b.n : 2 * b.size);
    b.ForEach<T>(needs, room, 0, [&](int64_t i, const Workspace<T>& w) {
      T *const a = w.spare, *const spare = std::copy_n(in[i], b.size, a);
      if (!w.is_query() && !IsFinite(a, b.size)) {
        *info[i] = kNotFinite;
      } else if constexpr (kIsComplex<T>) {
        geev(jobl, jobr, b.n, a, b.ld, values[i], left[i], b.ld, right[i], b.ld, w.work, w.length,
             spare, info[i]);
      } else {
        geev(jobl, jobr, b.n, a, b.ld, values[i], imaginary[i], spare, b.ld, spare + b.size, b.ld,
             w.work, w.length, info[i]);
        if (w.is_query() || *info[i] != 0) return;
        if (jobl == 'V') UnpackEigenvectors(spare, imaginary[i], b.n, left[i]);
        if (jobr == 'V') UnpackEigenvectors(spare + b.size, imaginary[i], b.n, right[i]);
      }
    });
  }
};

template <class T>
struct Gees {
  static void Run(const ffi::Call& call) {
    static const WholeRoutine<T> whole("gees");
    const Batch b(call);
    const Routine<T>& gees = whole.For(b);
    b.RequireSquare();
    const char mode = b.Letter("mode", "VN"), sort = b.Letter("sort", "N");
    const Needs needs(0, int64_t{5} * b.n);
    const int last = kIsComplex<T> ? 2 : 3;
    const auto a = b.InOut<T>(0, 0, b.size), vectors = b.Zeroed<T>(1, b.size);
    const auto values = b.Zeroed<T>(2, b.n), imaginary = b.Zeroed<T>(last, b.n);
    const auto selected = b.Zeroed<int>(last + 1, 1), info = b.Out<int>(last + 2, 1);
    const void* const no_selector = nullptr;
    b.ForEach<T>(needs, b.n, b.n, [&](int64_t i, const Workspace<T>& w) {
      if constexpr (kIsComplex<T>) {
        gees(mode, sort, no_selector, b.n, a[i], b.ld, selected[i], values[i], vectors[i], b.ld,
             w.work, w.length, w.spare, w.integers, info[i]);
      } else {
        gees(mode, sort, no_selector, b.n, a[i], b.ld, selected[i], values[i], imaginary[i],
             vectors[i], b.ld, w.work, w.length, w.integers, info[i]);
      }
    });
  }
};

template <class T>
struct Gehrd {
  static void Run(const ffi::Call& call) {
    static const WholeRoutine<T> whole("gehrd");
    const Batch b(call);
    const Routine<T>& gehrd = whole.For(b);
    b.RequireSquare();
    const int low = call.attribute<int>("low"), high = call.attribute<int>("high");
    Require(1 <= low && low <= b.ld && std::min(low, b.n) <= high && high <= b.n,
            "low and high are out of range");
    const auto a = b.InOut<T>(0, 0, b.size), taus = b.Out<T>(1, b.ld - 1);
    const auto info = b.Out<int>(2, 1);
    b.ForEach<T>(Needs(0, b.n), 0, 0, [&](int64_t i, const Workspace<T>& w) {
      gehrd(b.n, low, high, a[i], b.ld, taus[i], w.work, w.length, info[i]);
    });
  }
};

template <class T>
struct Sytrd {
  static void Run(const ffi::Call& call) {
    static const WholeRoutine<T> whole("sytrd");
    const Batch b(call);
    const Routine<T>& sytrd = whole.For(b);
    b.RequireSquare();
    const char uplo = b.Letter("uplo", "LU");
    const auto a = b.InOut<T>(0, 0, b.size), taus = b.Out<T>(3, b.ld - 1);
    const auto diagonal = b.Out<Real<T>>(1, b.n), beside = b.Out<Real<T>>(2, b.ld - 1);
    const auto info = b.Out<int>(4, 1);
    b.ForEach<T>(Needs(0, b.n), 0, 0, [&](int64_t i, const Workspace<T>& w) {
      sytrd(uplo, b.n, a[i], b.ld, diagonal[i], beside[i], taus[i], w.work, w.length, info[i]);
    });
  }
};

const LapackRegistration<Gesdd> kGesdd("gesdd");
const LapackRegistration<Gesvd> kGesvd("gesvd");
const LapackRegistration<Syevd> kSyevd("syevd");
const LapackRegistration<Geev> kGeev("geev");
const LapackRegistration<Gees> kGees("gees");
const LapackRegistration<Gehrd> kGehrd("gehrd");
const LapackRegistration<Sytrd> kSytrd("sytrd");

}  // namespace
}  // namespace xla_py::library
