#include "blocked.h"

#include "substitution.h"

namespace xla_py::library {
namespace {

// Wide blocks suit BLAS, and narrow ones make tasks for more threads.
int BlockFor(int order) { return order <= 768 ? 64 : order <= 3072 ? 128 : 256; }

// c = aᴴ b, for long columns. Where c is too small to share out, the sums are split.
template <class T>
void InnerProducts(const Team& team, int m, int n, int k, Matrix<T> a, Matrix<T> b, T* c) {
  const int64_t size = int64_t{m} * n;
  const int64_t length = std::max({int64_t{512}, Grain(kOperationsPerTask, size), CeilDiv(k, 32)});
  const int64_t parts = CeilDiv(k, length);
  if (parts <= 1 || n > 512) return Gemm<T>(team, 'C', 'N', m, n, k, 1, a, b, 0, {c, m});
  SumParts<T>(team, parts, size, c, [&](int part, T* sum) {
    const int64_t i = part * length;
    Gemm<T>('C', 'N', m, n, std::min(length, k - i), 1, a.From(i, 0), b.From(i, 0), 1, {sum, m});
  });
}

// The product of k reflectors of length m, as 1 - v t vᴴ. It keeps a copy of them.
template <class T>
class BlockReflector {
 public:
  BlockReflector(const Team& team, int m, int k, Matrix<T> packed, const T* taus)
      : m_(m), k_(k), memory_(team.Allocate<T>((int64_t{m} + k) * k)) {
    ForBlocks(team, 0, k, Grain(1 << 15, m), [&](int first, int count) {
      for (int j = first; j < first + count; ++j) {
        std::fill_n(&v()(0, j), j, T{});
        std::copy_n(&packed(j, j), m - j, &v()(j, j));
        v()(j, j) = 1;
      }
    });
    const Matrix<T> t = this->t();
    InnerProducts(team, k, k, m, v(), v(), t.data);
    for (int j = 0; j < k; ++j) {
      for (int p = 0; p < j; ++p) {
        const T factor = Times(-taus[j], t(p, j));
        for (int i = 0; i < p; ++i) t(i, j) += Times(t(i, p), factor);
        t(p, j) = Times(t(p, p), factor);
      }
      std::fill_n(&t(j, j), k - j, T{});
      t(j, j) = taus[j];
    }
  }

  // Multiplies n columns from the left.
  void Apply(const Team& team, char trans, int n, Matrix<T> c) const {
    const auto memory = team.Allocate<T>(int64_t{2} * k_ * n);
    const Matrix<T> products{memory.get(), k_}, weights = products.From(0, n);
    InnerProducts(team, k_, n, m_, v(), c, products.data);
    Gemm<T>(team, trans, 'N', k_, n, k_, 1, t(), products, 0, weights);
    Gemm<T>(team, 'N', 'N', m_, n, k_, -1, v(), weights, 1, c);
  }

 private:
  Matrix<T> v() const { return {memory_.get(), m_}; }
  Matrix<T> t() const { return {&v()(0, k_), k_}; }

  int m_, k_;
  ffi::Scratch<T> memory_;
};

int ReflectorsPerBlock(int k) { return k <= 384 ? 32 : k <= 3072 ? 64 : 128; }

constexpr int kNarrowest = 8;

// Makes the reflector of the first column and applies it to the others, with the rows shared out.
// Returns false, having changed nothing, if the sums would need scaling.
template <class T>
bool ReflectLongColumns(const Team& team, int m, int n, Matrix<T> a, T* tau) {
  static const Routine<T> scal("scal"), axpy("axpy");
  using Limits = std::numeric_limits<Real<T>>;
  const int parts = CountParts(int64_t{4} * m * n);
  const auto start = [&](int part) -> int { return 1 + (m - int64_t{1}) * part / parts; };
  T products[kNarrowest];
  SumParts<T>(team, parts, n, products, [&](int part, T* sums) {
    const int i = start(part);
    Gemv<T>('C', start(part + 1) - i, n, 1, a.From(i, 0), &a(i, 0), 1, sums);
  });
  const T first = a(0, 0);
  const Real<T> squares = std::norm(first) + std::real(products[0]);
  const auto is_accurate = [](T x) {
    return Abs1(x) > Limits::min() / Limits::epsilon() && Abs1(x) < Limits::max();
  };
  if (!is_accurate(squares) || !std::all_of(products, products + n, is_accurate)) return false;
  const Real<T> image = -std::copysign(std::sqrt(squares), std::real(first));
  const T scale = Real<T>{1} / (first - image);
  a(0, 0) = image;
  *tau = (image - first) / image;
  T weights[kNarrowest];
  for (int j = 1; j < n; ++j) {
    weights[j] = -Conj(*tau) * (a(0, j) + Conj(scale * products[j]));
    a(0, j) += weights[j];
  }
  ForParts(team, parts, [&](int part) {
    const int i = start(part), rows = start(part + 1) - i;
    scal(rows, scale, &a(i, 0), 1);
    for (int j = 1; j < n; ++j) axpy(rows, weights[j], &a(i, 0), 1, &a(i, j), 1);
  });
  return true;
}

// Each panel is factored in the same way, with narrower panels.
template <class T>
void FactorPanels(const Team& team, int m, int n, Matrix<T> a, T* taus) {
  static const Routine<T> geqr2("geqr2");
  if (n <= kNarrowest) {
    int j = 0, info;
    while (j < n && m >= 512 && ReflectLongColumns(team, m - j, n - j, a.From(j, j), taus + j)) ++j;
    T work[kNarrowest];
    if (j < n) geqr2(m - j, n - j, &a(j, j), a.ld, taus + j, +work, &info);
    return;
  }
  const int k = std::min(m, n), block = n > 64 ? ReflectorsPerBlock(k) : n > 16 ? 16 : kNarrowest;
  for (int j = 0, width; j < k; j += width) {
    width = std::min(block, k - j);
    FactorPanels(team, m - j, width, a.From(j, j), taus + j);
    if (j + width == n) break;
    BlockReflector<T>(team, m - j, width, a.From(j, j), taus + j)
        .Apply(team, 'C', n - j - width, a.From(j, j + width));
  }
}

}  // namespace

// Written for the lower triangle. The task that updates the next diagonal block also factors it.
template <class T>
int Blocked<T>::Cholesky(const Team& team, char uplo, int n, T* data) {
  static const Routine<T> potrf("potrf"), syrk("syrk");
  const bool lower = uplo == 'L';
  const char op = lower ? 'N' : 'C';
  const auto at = [&](int i, int j) { return Matrix<T>{data, n}.From(op, i, j); };
  const int block = BlockFor(n);
  int info = 0;
  const auto factor = [&](int j, int width) {
    potrf(uplo, width, at(j, j).data, n, &info);
    if (info) info += j;
  };
  factor(0, std::min(block, n));
  for (int j = 0, next = block; next < n && !info; j = next, next += block) {
    ForBlocks(team, next, n, 128, [&](int i, int rows) {
      Substitute(lower ? 'R' : 'L', uplo, 'C', 'N', lower ? rows : block, lower ? block : rows,
                 at(j, j), at(i, j));
    });
    ForBlocks(team, next, n, block, [&](int c, int width) {
      syrk(uplo, op, width, block, Real<T>{-1}, at(c, j).data, n, Real<T>{1}, at(c, c).data, n);
      if (c == next) factor(c, width);
      const int i = c + width;
      if (i == n) return;
      lower ? Gemm<T>('N', 'C', n - i, width, block, -1, at(i, j), at(c, j), 1, at(i, c))
            : Gemm<T>('C', 'N', width, n - i, block, -1, at(c, j), at(i, j), 1, at(i, c));
    });
  }
  return info;
}

// The task that updates the next panel also factors it. Earlier columns are exchanged at the end.
template <class T>
int Blocked<T>::Lu(const Team& team, int m, int n, T* data, int* pivots) {
  static const Routine<T> getrf("getrf"), laswp("laswp");
  const Matrix<T> a{data, m};
  const int k = std::min(m, n), block = BlockFor(k);
  int info = 0;
  const auto factor = [&](int j, int width) {
    int singular = 0;
    getrf(m - j, width, &a(j, j), m, pivots + j, &singular);
    if (singular && !info) info = j + singular;
    for (int i = j; i < j + std::min(width, m - j); ++i) pivots[i] += j;
  };
  factor(0, std::min(block, n));
  for (int j = 0; j < k; j += block) {
    const int next = std::min(j + block, k);
    ForBlocks(team, j + block, n, block, [&](int c, int width) {
      laswp(width, &a(0, c), m, j + 1, next, pivots, 1);
      Substitute('L', 'L', 'N', 'U', next - j, width, a.From(j, j), a.From(j, c));
      if (next == m) return;
      Gemm<T>('N', 'N', m - next, width, block, -1, a.From(next, j), a.From(j, c), 1,
              a.From(next, c));
      if (c == next) factor(c, width);
    });
  }
  ForBlocks(team, 0, k, block, [&](int c, int width) {
    if (c + width < k) laswp(width, &a(0, c), m, c + width + 1, k, pivots, 1);
  });
  return info;
}

template <class T>
void Blocked<T>::Solve(const Team& team, char side, char uplo, char trans, char diag, int m, int n,
                       const T* triangle, T* right_sides) {
  const bool left = side == 'L', forward = ((uplo == 'L') == (trans == 'N')) == left;
  const int order = left ? m : n, systems = left ? n : m, block = BlockFor(order);
  const Matrix<T> a{const_cast<T*>(triangle), order}, b{right_sides, m};
  const int64_t steps = CeilDiv(order, block);
  const int64_t together = std::max<int64_t>(64, Grain(kOperationsPerTask, order * int64_t{block}));
  for (int64_t step = 0; step < steps; ++step) {
    const int j = (forward ? step : steps - 1 - step) * block, width = std::min(block, order - j);
    ForBlocks(team, 0, systems, together, [&](int first, int count) {
      Substitute(side, uplo, trans, diag, left ? width : count, left ? count : width, a.From(j, j),
                 left ? b.From(j, first) : b.From(first, j));
    });
    const int i = forward ? j + width : 0, rest = forward ? order - i : j;
    if (rest == 0) break;
    left ? Gemm<T>(team, trans, 'N', rest, n, width, -1, a.From(trans, i, j), b.From(j, 0), 1,
                   b.From(i, 0))
         : Gemm<T>(team, 'N', trans, m, rest, width, -1, b.From(0, j), a.From(trans, j, i), 1,
                   b.From(0, i));
  }
}

template <class T>
void Blocked<T>::Qr(const Team& team, int m, int n, T* a, T* taus) {
  FactorPanels<T>(team, m, n, {a, m}, taus);
}

// From the last block to the first, each giving way to columns of the identity.
template <class T>
void Blocked<T>::MultiplyReflectors(const Team& team, int m, int n, int k, T* data, const T* taus) {
  const Matrix<T> a{data, m};
  SetIdentity(team, m, k, n, a);
  const int block = n > 64 ? ReflectorsPerBlock(k) : 16;
  for (int j = (CeilDiv(k, block) - 1) * block; j >= 0; j -= block) {
    const int width = std::min(block, k - j);
    const BlockReflector<T> reflector(team, m - j, width, a.From(j, j), taus + j);
    SetIdentity(team, m, j, j + width, a);
    reflector.Apply(team, 'N', n - j, a.From(j, j));
  }
}

template <class T>
void Blocked<T>::ApplyReflectors(const Team& team, int m, int n, int k, Matrix<T> reflectors,
                                 const T* taus, Matrix<T> c) {
  const int block = ReflectorsPerBlock(k);
  for (int j = (CeilDiv(k, block) - 1) * block; j >= 0; j -= block) {
    BlockReflector<T>(team, m - j, std::min(block, k - j), reflectors.From(j, j), taus + j)
        .Apply(team, 'N', n, c.From(j, 0));
  }
}

template struct Blocked<float>;
template struct Blocked<double>;
template struct Blocked<std::complex<float>>;
template struct Blocked<std::complex<double>>;

}  // namespace xla_py::library
