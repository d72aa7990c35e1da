// Calls of BLAS on blocks of a matrix, which a team shares out. The blocks depend on the shape
// alone, so the team's size changes no bit of a result.
#ifndef XLA_PY_LIBRARY_BLOCKS_H_
#define XLA_PY_LIBRARY_BLOCKS_H_

#include <atomic>

#include "lapack.h"

namespace xla_py::library {

constexpr int64_t kOperationsPerTask = 1 << 19;

template <class T>
struct Matrix {
  T* data;
  int ld;

  T& operator()(int64_t i, int64_t j) const { return data[i + j * ld]; }
  Matrix From(int64_t i, int64_t j) const { return {&(*this)(i, j), ld}; }
  // From element (i, j) of the matrix as `trans` has BLAS read it.
  Matrix From(char trans, int64_t i, int64_t j) const {
    return trans == 'N' ? From(i, j) : From(j, i);
  }
};

// Runs `body(first, length)` on each block of [begin, end). They start in order, so the block that
// others will wait for should be the first.
inline void ForBlocks(const Team& team, int64_t begin, int64_t end, int64_t block,
                      Callback<int, int> body) {
  std::atomic<int64_t> next{begin};
  const int64_t threads = std::min({team.size(), kMostCallers, CeilDiv(end - begin, block)});
  team.ForRanges(threads, 1, [&](int64_t, int64_t) {
    for (int64_t i; (i = next.fetch_add(block)) < end;) body(i, std::min(block, end - i));
  });
}

// c = alpha op(a) op(b) + beta c, on this thread.
template <class T>
void Gemm(char op_a, char op_b, int m, int n, int k, T alpha, Matrix<T> a, Matrix<T> b, T beta,
          Matrix<T> c) {
  static const Routine<T> gemm("gemm");
  gemm(op_a, op_b, m, n, k, alpha, a.data, a.ld, b.data, b.ld, beta, c.data, c.ld);
}

// The same, in tiles of c.
template <class T>
void Gemm(const Team& team, char op_a, char op_b, int m, int n, int k, T alpha, Matrix<T> a,
          Matrix<T> b, T beta, Matrix<T> c) {
  if (m == 0 || n == 0) return;
  const int64_t width = std::max<int64_t>(128, Grain(kOperationsPerTask, int64_t{m} * k));
  const int64_t height =
      std::max<int64_t>(512, Grain(kOperationsPerTask, std::min<int64_t>(n, width) * k));
  const int64_t down = CeilDiv(m, height);
  ForBlocks(team, 0, down * CeilDiv(n, width), 1, [&](int tile, int) {
    const int64_t i = tile % down * height, j = tile / down * width;
    Gemm(op_a, op_b, std::min(height, m - i), std::min(width, n - j), k, alpha, a.From(op_a, i, 0),
         b.From(op_b, 0, j), beta, c.From(i, j));
  });
}

// y = alpha op(a) x + beta y, for an m x n matrix a, on this thread.
template <class T>
void Gemv(char op, int m, int n, T alpha, Matrix<T> a, const T* x, T beta, T* y) {
  static const Routine<T> gemv("gemv");
  gemv(op, m, n, alpha, a.data, a.ld, x, 1, beta, y, 1);
}

// How many parts to make of one pass over this many elements.
inline int CountParts(int64_t elements) { return std::min<int64_t>(32, Grain(elements, 1 << 15)); }

// Runs `body(part)`. A thread gets the same parts in each pass, and may still have them cached.
inline void ForParts(const Team& team, int parts, Callback<int> body) {
  team.ForRanges(parts, 1, [&](int64_t begin, int64_t end) {
    for (int part = begin; part < end; ++part) body(part);
  });
}

// Sets `sum` to the total, taken in order, of what each `add(part, zeros)` leaves.
template <class T>
void SumParts(const Team& team, int parts, int64_t size, T* sum, Callback<int, T*> add) {
  const int64_t stride = CeilDiv(size, 32) * 32;  // Threads share no cache line.
  const auto terms = team.Allocate<T>(parts * stride);
  ForParts(team, parts, [&](int part) {
    std::fill_n(&terms[part * stride], size, T{});
    add(part, &terms[part * stride]);
  });
  std::copy_n(terms.get(), size, sum);
  for (int part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) sum[i] += terms[part * stride + i];
  }
}

// Sets columns [begin, end) of a matrix with m rows to those of the identity.
template <class T>
void SetIdentity(const Team& team, int m, int begin, int end, Matrix<T> a) {
  ForBlocks(team, begin, end, Grain(1 << 15, m), [&](int first, int count) {
    for (int j = first; j < first + count; ++j) {
      std::fill_n(&a(0, j), m, T{});
      a(j, j) = 1;
    }
  });
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_BLOCKS_H_
