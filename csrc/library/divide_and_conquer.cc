#include "divide_and_conquer.h"

#include <cmath>

#include "reflectors.h"

namespace xla_py::library {
namespace {

constexpr int kLargestLeaf = 100;
constexpr int kLapacksLeaf = 25;

struct Part {
  int first, size;

  int half() const { return size / 2; }
};

using Levels = std::vector<std::vector<Part>>;

// Halves [0, n) again and again, with `gap` rows between two halves. The leaves come first.
Levels Divide(int n, int gap) {
  Levels levels{{{0, n}}};
  while (levels.back().front().size > kLargestLeaf) {
    std::vector<Part> halves;
    for (const Part& part : levels.back()) {
      halves.push_back({part.first, part.half()});
      halves.push_back({part.first + part.half() + gap, part.size - part.half() - gap});
    }
    levels.push_back(std::move(halves));
  }
  std::reverse(levels.begin(), levels.end());
  return levels;
}

// Runs `solve(part)` on the leaves and `merge(part, team)` on the rest, until one gives an `info`.
template <class Solve, class Merge>
int Conquer(const Team& team, const Levels& levels, const Solve& solve, const Merge& merge) {
  std::atomic<bool> failed{false};
  for (const std::vector<Part>& parts : levels) {
    const Team inner = parts.size() == 1 ? team : team.Solo();
    ForBlocks(team, 0, parts.size(), 1, [&](int i, int) {
      if (&parts == &levels.front() ? solve(parts[i]) : merge(parts[i], inner)) failed = true;
    });
    if (failed) return 1;
  }
  return 0;
}

// Divides by the greatest magnitude, which it returns.
template <class T>
T Normalize(int n, T* d, T* e) {
  T unit = std::numeric_limits<T>::min();
  for (int i = 0; i < n; ++i) unit = std::max({unit, std::abs(d[i]), i ? std::abs(e[i - 1]) : 0});
  for (int i = 0; i < n; ++i) d[i] /= unit;
  for (int i = 0; i + 1 < n; ++i) e[i] /= unit;
  return unit;
}

// How LAPACK's merges are told the order of each half.
template <class T>
std::vector<int> OrderOfHalves(const T* d, int n, int gap) {
  std::vector<int> order = AscendingOrder(d, n / 2, 1);
  const std::vector<int> second = AscendingOrder(d + n / 2 + gap, n - n / 2 - gap, 1);
  order.resize(n / 2 + gap);
  order.insert(order.end(), second.begin(), second.end());
  return order;
}

// The k eigenvalues of diag(poles) + rho z zᵀ, and their vectors, with rows in the order given.
// The vectors come from the z that would give exactly these values, which keeps them orthogonal.
template <class T>
int SolveSecular(const Team& team, int k, const T* poles, T* z, T rho, const int* rows, T* values,
                 Matrix<T> q) {
  static const Routine<T> laed4("laed4");
  constexpr int kBlock = 32;
  std::atomic<bool> failed{false};
  ForBlocks(team, 0, k, kBlock, [&](int first, int count) {
    for (int j = first, info; j < first + count; ++j) {
      laed4(k, j + 1, poles, z, &q(0, j), rho, values + j, &info);
      if (info) failed = true;
    }
  });
  const bool has_gaps = k > 2;  // For fewer, laed4 gives the vectors themselves.
  ForBlocks(team, 0, has_gaps ? k : 0, kBlock, [&](int first, int count) {
    T products[kBlock];
    std::fill_n(products, count, T{1});
    for (int j = 0; j < k; ++j) {
      const T* const gaps = &q(first, j);
      const int own = j - first;
      for (int i = 0; i < count; ++i) {
        products[i] *= gaps[i] / (poles[first + i] - poles[j] + T(i == own));
      }
    }
    for (int i = first; i < first + count; ++i) {
      z[i] = std::copysign(std::sqrt(-products[i - first]), z[i]);
    }
  });
  ForBlocks(team, 0, k, kBlock, [&](int first, int count) {
    const auto vector = team.Allocate<T>(k);
    for (int j = first; j < first + count; ++j) {
      for (int i = 0; i < k; ++i) vector[i] = has_gaps ? z[i] / q(i, j) : q(i, j);
      const T scale = 1 / Norm(vector.get(), k);
      for (int i = 0; i < k; ++i) q(i, j) = vector[rows[i] - 1] * scale;
    }
  });
  return failed;
}

// LAPACK's laed1, with the work shared out. laed2 sets aside the vectors that need no change, and
// packs the others by whether they are zero in the lower half, in neither, or in the upper.
template <class T>
int MergeEigensystems(const Team& team, int n, T* d, T rho, Matrix<T> q) {
  static const Routine<T> laed2("laed2");
  const int64_t size = n;
  const int upper = n / 2, lower = n - upper;
  const auto reals = team.Allocate<T>(size * (size + 3));
  const auto integers = team.Allocate<int>(4 * size);
  T *const z = reals.get(), *const poles = z + n, *const weights = poles + n;
  T* const packed = weights + n;
  int *const rows = integers.get(), *const kinds = rows + n;
  for (int j = 0; j < n; ++j) z[j] = q(upper - (j < upper), j);
  int k, info;
  laed2(&k, n, upper, d, q.data, q.ld, OrderOfHalves(d, n, 0).data(), &rho, z, poles, weights,
        packed, kinds + n, rows, kinds + 2 * size, kinds, &info);
  if (info || k == 0) return info;
  const auto memory = team.Allocate<T>(int64_t{k} * k);
  const Matrix<T> s{memory.get(), k};
  if (SolveSecular(team, k, poles, weights, rho, rows, d, s)) return 1;
  const int above = kinds[0] + kinds[1], below = kinds[1] + kinds[2];
  Gemm<T>(team, 'N', 'N', upper, k, above, 1, {packed, upper}, s, 0, q);
  Gemm<T>(team, 'N', 'N', lower, k, below, 1, {packed + int64_t{upper} * above, lower},
          s.From(kinds[0], 0), 0, q.From(upper, 0));
  return 0;
}

}  // namespace

template <class T>
int DivideAndConquer<T>::Eigh(const Team& team, int n, T* d, T* e, T* vectors) {
  static const Routine<T> sterf("sterf"), stedc("stedc");
  int info = 0;
  if (!vectors) return sterf(n, d, e, &info), info;
  const Matrix<T> q{vectors, n};
  SetIdentity(team, n, 0, n, q);
  const T unit = Normalize(n, d, e);
  const Levels levels = Divide(n, 0);
  for (const auto [i, size] : levels.front()) {
    if (i > 0) d[i - 1] -= std::abs(e[i - 1]), d[i] -= std::abs(e[i - 1]);
  }
  const auto solve = [&](Part part) {
    const auto [i, size] = part;
    const int length = 1 + size * (size + 4), count = 3 + 5 * size;
    int failure;
    stedc('I', size, d + i, e + i, &q(i, i), n, team.Allocate<T>(length).get(), length,
          team.Allocate<int>(count).get(), count, &failure);
    return failure;
  };
  info = Conquer(team, levels, solve, [&](Part part, const Team& inner) {
    const int i = part.first;
    return MergeEigensystems(inner, part.size, d + i, e[i + part.half() - 1], q.From(i, i));
  });
  for (int i = 0; i < n; ++i) d[i] *= unit;
  return info;
}

template <class T>
int DivideAndConquer<T>::Svd(const Team& team, bool lower, int n, T* d, T* e, T* left, T* right) {
  static const Routine<T> lasq1("lasq1"), lasd0("lasd0"), lasd1("lasd1"), lartg("lartg");
  int info = 0;
  if (!left) return lasq1(n, d, e, team.Allocate<T>(int64_t{4} * n).get(), &info), info;
  std::vector<T> cosines(lower ? n - 1 : 0), sines(cosines);
  for (size_t i = 0; i < sines.size(); ++i) {  // Rotations of the rows make it upper.
    lartg(T{d[i]}, e[i], &cosines[i], &sines[i], d + i);
    e[i] = sines[i] * d[i + 1];
    d[i + 1] *= cosines[i];
  }
  const Matrix<T> u{left, n}, vt{right, n};
  SetIdentity(team, n, 0, n, u);
  SetIdentity(team, n, 0, n, vt);
  const T unit = Normalize(n, d, e), least = std::numeric_limits<T>::epsilon() / 2;
  for (int i = 0; i < n && n > kLapacksLeaf; ++i) {  // A merge cannot scale a part that is zero.
    if (std::abs(d[i]) < least) d[i] = std::copysign(least, d[i]);
  }
  // Every part but the last has one more column than it has rows.
  const auto extra = [&](Part part) -> int { return part.first + part.size < n; };
  const auto reals = [&](int64_t size) { return team.Allocate<T>((size + 1) * (3 * size + 5)); };
  const auto solve = [&](Part part) {
    const auto [i, size] = part;
    int failure;
    lasd0(size, extra(part), d + i, e + i, &u(i, i), n, &vt(i, i), n, kLapacksLeaf,
          team.Allocate<int>(8 * size).get(), reals(size).get(), &failure);
    return failure;
  };
  info = Conquer(team, Divide(n, 1), solve, [&](Part part, const Team&) {
    const int i = part.first, half = part.half();
    int failure;
    lasd1(half, part.size - half - 1, extra(part), d + i, d[i + half], e[i + half], &u(i, i), n,
          &vt(i, i), n, OrderOfHalves(d + i, part.size, 1).data(),
          team.Allocate<int>(4 * part.size).get(), reals(part.size).get(), &failure);
    return failure;
  });
  for (int i = 0; i < n; ++i) d[i] *= unit;
  ForBlocks(team, 0, lower ? n : 0, 16, [&](int first, int count) {
    for (int i = n - 2; i >= 0; --i) {
      for (int j = first; j < first + count; ++j) {
        const T above = u(i, j), below = u(i + 1, j);
        u(i, j) = cosines[i] * above - sines[i] * below;
        u(i + 1, j) = sines[i] * above + cosines[i] * below;
      }
    }
  });
  return info;
}

template struct DivideAndConquer<float>;
template struct DivideAndConquer<double>;

}  // namespace xla_py::library
