// Reflectors reduce a large matrix to a real one with two or three diagonals, and then take that
// one's vectors back.
#include "blocked.h"
#include "divide_and_conquer.h"

namespace xla_py::library {
namespace {

constexpr int kPanel = 32;

// An m x n matrix in scratch memory.
template <class T>
struct Temporary : Matrix<T> {
  Temporary(const Team& team, int m, int n) : memory(team.Allocate<T>(int64_t{m} * n)) {
    this->data = memory.get();
    this->ld = m;
  }

  ffi::Scratch<T> memory;
};

// Sets each element of an m x n matrix to `element(i, j)`, in tiles, which suits a transposition.
template <class T, class Element>
void Fill(const Team& team, int m, int n, Matrix<T> a, const Element& element) {
  constexpr int kTile = 32, kHeight = 32 * kTile;
  const int64_t down = CeilDiv(m, kHeight);
  ForBlocks(team, 0, down * CeilDiv(n, kTile), Grain(kHeight, m), [&](int first, int count) {
    for (int task = first; task < first + count; ++task) {
      const int64_t top = task % down * kHeight, left = task / down * kTile;
      for (int64_t row = top; row < std::min<int64_t>(m, top + kHeight); row += kTile) {
        for (int64_t j = left; j < std::min<int64_t>(n, left + kTile); ++j) {
          for (int64_t i = row; i < std::min<int64_t>(m, row + kTile); ++i) a(i, j) = element(i, j);
        }
      }
    }
  });
}

// Turns x into a reflector with its leading 1, and returns the image.
template <class T>
Real<T> TakeReflector(int n, T* x, T* tau) {
  static const Routine<T> larfg("larfg");
  larfg(n, x, x + 1, 1, tau);
  return std::real(std::exchange(*x, T{1}));
}

// What a panel's reflections will take from an m x n matrix: left rightᴴ, of `rank` columns each.
template <class T>
struct Update {
  Matrix<T> left, right;
  int m, n, rank;

  Update Adjoint() const { return {right, left, n, m, rank}; }

  // Updates x, which holds column j from row i on.
  void Column(int i, int j, T* x) const {
    T weights[2 * kPanel];
    for (int p = 0; p < rank; ++p) weights[p] = Conj(right(j, p));
    Gemv<T>('N', m - i, rank, -1, left.From(i, 0), weights, 1, x);
  }

  // Updates y, the product with x of the matrix from (i, j) on, and multiplies it by tau.
  void Product(int i, int j, const T* x, T tau, T* y) const {
    T weights[2 * kPanel];
    Gemv<T>('C', n - j, rank, 1, right.From(j, 0), x, 0, weights);
    Gemv<T>('N', m - i, rank, -1, left.From(i, 0), weights, 1, y);
    for (int p = 0; p < m - i; ++p) y[p] = Times(tau, y[p]);
  }
};

// y = a x, from a's lower triangle. Each part has the columns that make an equal share of it.
template <class T>
void HermitianProduct(const Team& team, int n, Matrix<T> a, const T* x, T* y) {
  static const Routine<T> symv("symv");
  const int parts = CountParts(int64_t{n} * n / 2);
  const auto start = [&](int part) { return n - int(n * std::sqrt(1 - double(part) / parts)); };
  SumParts<T>(team, parts, n, y, [&](int part, T* sum) {
    const int first = start(part), end = start(part + 1);
    symv('L', end - first, T{1}, &a(first, first), a.ld, x + first, 1, T{1}, sum + first, 1);
    for (int j = first; j < end && end < n; j += 16) {  // The second reading is from the cache.
      const int width = std::min(16, end - j);
      Gemv<T>('C', n - end, width, 1, a.From(end, j), x + end, 1, sum + j);
      Gemv<T>('N', n - end, width, 1, a.From(end, j), x + j, 1, sum + end);
    }
  });
}

// Reads the lower triangle, and leaves the reflectors below the diagonal.
template <class T>
void Tridiagonalize(const Team& team, int n, Matrix<T> a, Real<T>* d, Real<T>* e, T* taus) {
  const Temporary<T> left(team, n, 2 * kPanel), right(team, n, 2 * kPanel);
  Update<T> update{left, right, n, n, 0};
  for (int j = 0;; ++j) {
    update.Column(j, j, &a(j, j));
    d[j] = std::real(a(j, j));
    const int next = j + 1, rest = n - next, p = update.rank;
    if (rest == 0) return;
    T *const v = &a(next, j), *const w = &right(next, p);
    e[j] = TakeReflector(rest, v, taus + j);
    HermitianProduct(team, rest, a.From(next, next), v, w);
    update.Product(next, next, v, taus[j], w);
    T dot{};
    for (int i = 0; i < rest; ++i) dot += Times(Conj(w[i]), v[i]);
    const T excess = taus[j] * dot / Real<T>{2};
    for (int i = 0; i < rest; ++i) w[i] -= Times(excess, v[i]);
    std::copy_n(v, rest, &left(next, p));
    std::copy_n(w, rest, &left(next, p + 1));
    std::copy_n(v, rest, &right(next, p + 1));
    if ((update.rank += 2) < 2 * kPanel) continue;
    ForBlocks(team, next, n, 64, [&](int c, int width) {
      Gemm<T>('N', 'C', n - c, width, update.rank, -1, left.From(c, 0), right.From(c, 0), 1,
              a.From(c, c));
    });
    update.rank = 0;
  }
}

// An m x n matrix with m >= n, as q b pᴴ with b upper bidiagonal. q's reflectors replace it.
template <class T>
class Bidiagonalization {
 public:
  Bidiagonalization(const Team& team, int m, int n, Matrix<T> a, Real<T>* d, Real<T>* e)
      : team_(team), m_(m), n_(n), a_(a), p_(team, n, n), taus_(team, n, 2) {
    const Temporary<T> left(team, m, 2 * kPanel), right(team, n, 2 * kPanel);
    Update<T> update{left, right, m, n, 0};
    for (int j = 0;; ++j) {
      const int next = j + 1, rest = n - next;
      T* const v = &a(j, j);
      update.Column(j, j, v);
      d[j] = TakeReflector(m - j, v, &taus_(j, 0));
      if (rest == 0) return;
      const int parts = std::min(rest, CountParts(int64_t{m - j} * rest));
      const auto start = [&](int part) -> int { return int64_t{rest} * part / parts; };

      T* const y = &right(next, update.rank);
      ForParts(team, parts, [&](int part) {
        const int c = start(part);
        Gemv<T>('C', m - j, start(part + 1) - c, 1, a.From(j, next + c), v, 0, y + c);
      });
      update.Adjoint().Product(next, j, v, taus_(j, 0), y);
      std::copy_n(v, m - j, &left(j, update.rank++));

      T *const u = &p_(next, j), *const x = &left(next, update.rank);
      for (int c = 0; c < rest; ++c) u[c] = Conj(a(j, next + c));
      update.Adjoint().Column(next, j, u);
      e[j] = TakeReflector(rest, u, &taus_(j, 1));
      SumParts<T>(team, parts, m - next, x, [&](int part, T* sum) {
        const int c = start(part);
        Gemv<T>('N', m - next, start(part + 1) - c, 1, a.From(next, next + c), u + c, 1, sum);
      });
      update.Product(next, next, u, taus_(j, 1), x);
      std::copy_n(u, rest, &right(next, update.rank++));

      if (update.rank < 2 * kPanel) continue;
      Gemm<T>(team, 'N', 'C', m - next, rest, update.rank, -1, left.From(next, 0),
              right.From(next, 0), 1, a.From(next, next));
      update.rank = 0;
    }
  }

  void MultiplyByQ(int columns, Matrix<T> c) const {
    Blocked<T>::ApplyReflectors(team_, m_, columns, n_, a_, taus_.data, c);
  }

  void MultiplyByP(Matrix<T> c) const {
    Blocked<T>::ApplyReflectors(team_, n_ - 1, n_, n_ - 1, p_.From(1, 0), &taus_(0, 1),
                                c.From(1, 0));
  }

 private:
  const Team& team_;
  int m_, n_;
  Matrix<T> a_;
  Temporary<T> p_, taus_;
};

// Fills the m x `columns` matrix a with `corner(i, j)` in its first n rows and columns, and with
// the identity elsewhere.
template <class T, class Corner>
void Embed(const Team& team, int m, int columns, int n, Matrix<T> a, const Corner& corner) {
  Fill(team, m, columns, a,
       [&](int i, int j) { return i < n && j < n ? corner(i, j) : T(i == j); });
}

// a = u diag(values) vᴴ for m >= n, where u has `columns` columns: none if no vectors are wanted.
// `is_adjoint` says that LAPACK would be given aᴴ, so that the signs are those it finds for that.
template <class T>
int SvdOfTall(const Team& team, bool is_adjoint, int m, int n, int columns, Matrix<T> a,
              Real<T>* values, Matrix<T> u, Matrix<T> v) {
  if (m > n && m >= (kIsComplex<T> ? int64_t{17} * n / 9 : int64_t{11} * n / 6)) {
    const Temporary<T> taus(team, n, 1), r(team, n, n), corner(team, n, columns ? n : 0);
    Blocked<T>::Qr(team, m, n, a.data, taus.data);
    Fill(team, n, n, r, [&](int i, int j) {
      return is_adjoint ? (j <= i ? Conj(a(j, i)) : T{}) : (i <= j ? a(i, j) : T{});
    });
    Matrix<T> left = corner, right = v;
    if (is_adjoint) std::swap(left, right);
    const int info = SvdOfTall<T>(team, false, n, n, columns ? n : 0, r, values, left, right);
    if (info || !columns) return info;
    Embed(team, m, columns, n, u, corner);
    Blocked<T>::ApplyReflectors(team, m, columns, n, a, taus.data, u);
    return 0;
  }
  using Solver = DivideAndConquer<Real<T>>;
  std::vector<Real<T>> e(n);
  const Bidiagonalization<T> reduced(team, m, n, a, values, e.data());
  if (!columns) return Solver::Svd(team, is_adjoint, n, values, e.data(), nullptr, nullptr);
  const Temporary<Real<T>> left(team, n, n), right(team, n, n);
  if (Solver::Svd(team, is_adjoint, n, values, e.data(), left.data, right.data)) return 1;
  const std::vector<int> order = AscendingOrder(values, n);
  std::sort(values, values + n, std::greater<>());
  const auto place = [&](bool from_left, int rows, int count, Matrix<T> to) {
    Embed(team, rows, count, n, to, [&](int i, int j) -> T {
      return from_left ? left(i, order[n - 1 - j]) : right(order[n - 1 - j], i);
    });
  };
  place(!is_adjoint, m, columns, u);
  place(is_adjoint, n, n, v);
  reduced.MultiplyByQ(columns, u);
  reduced.MultiplyByP(v);
  return 0;
}

}  // namespace

// LAPACK reduces an upper triangle from its far corner, which reversing the elements imitates.
template <class T>
int BlockedSpectra<T>::Eigh(const Team& team, char mode, char uplo, int n, T* data,
                            Real<T>* values) {
  using Solver = DivideAndConquer<Real<T>>;
  const auto place = [&](int i) { return uplo == 'U' ? n - 1 - i : i; };
  const Matrix<T> a{data, n};
  const Temporary<T> reduced(team, n, n), taus(team, n, 1);
  Fill(team, n, n, reduced, [&](int i, int j) { return i >= j ? a(place(i), place(j)) : T{}; });
  std::vector<Real<T>> e(n - 1);
  Tridiagonalize<T>(team, n, reduced, values, e.data(), taus.data);
  if (uplo == 'U') std::reverse(values, values + n), std::reverse(e.begin(), e.end());
  if (mode == 'N') return Solver::Eigh(team, n, values, e.data(), nullptr);
  const Temporary<Real<T>> vectors(team, n, n);
  if (Solver::Eigh(team, n, values, e.data(), vectors.data)) return 1;
  const std::vector<int> order = AscendingOrder(values, n);
  std::sort(values, values + n);
  Fill(team, n, n, a, [&](int i, int j) { return vectors(place(i), order[j]); });
  Blocked<T>::ApplyReflectors(team, n - 1, n, n - 1, reduced.From(1, 0), taus.data, a.From(1, 0));
  for (int j = 0; j < n && uplo == 'U'; ++j) std::reverse(&a(0, j), &a(n, j));
  return 0;
}

template <class T>
int BlockedSpectra<T>::Svd(const Team& team, char mode, int m, int n, T* data, Real<T>* values,
                           T* left, T* right) {
  const int k = std::min(m, n), columns = mode == 'N' ? 0 : mode == 'A' ? std::max(m, n) : k;
  const int rows = m < n || !columns ? columns : n;
  const auto adjoint = [](Matrix<T> x) { return [x](int i, int j) { return Conj(x(j, i)); }; };
  const Matrix<T> a{data, m}, u{left, m};
  const Temporary<T> v(team, n, rows), tall(team, n, m < n ? m : 0);
  if (m < n) Fill(team, n, m, tall, adjoint(a));
  const int info = m < n ? SvdOfTall<T>(team, true, n, m, columns, tall, values, v, u)
                         : SvdOfTall<T>(team, false, m, n, columns, a, values, u, v);
  if (!info) Fill<T>(team, rows, n, {right, rows}, adjoint(v));
  return info;
}

template struct BlockedSpectra<float>;
template struct BlockedSpectra<double>;
template struct BlockedSpectra<std::complex<float>>;
template struct BlockedSpectra<std::complex<double>>;

}  // namespace xla_py::library
