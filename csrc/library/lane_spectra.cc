#include "lane_spectra.h"

#include "reflectors.h"

namespace xla_py::library {
namespace {

constexpr int kEighOrder = 16;
constexpr int kSvdOrder = 24, kSvdShortSide = 12;
constexpr int kMostSweeps = 30;

template <class V>
constexpr LaneOf<V> kEpsilon = std::numeric_limits<LaneOf<V>>::epsilon();

// Divides by the power of two that brings the greatest element to [1, 2), and returns it. Refused
// lanes become zero, so that they hold up no iteration.
template <class V>
V Normalize(V* a, int size, Mask<V>& refused) {
  using Limits = std::numeric_limits<LaneOf<V>>;
  V greatest{};
  for (int i = 0; i < size; ++i) greatest = Select(Smaller(greatest, a[i]), a[i], greatest);
  const V power = V(Mask<V>(greatest) & Mask<V>(V{} + Limits::infinity()));
  const V unit = Select(IsNonzero(greatest), power, V{} + 1), inverse = 1 / unit;
  const V least = unit * (kEpsilon<V> * kEpsilon<V>);
  refused |= ~IsAccurate(least) | Smaller(V{} + Limits::max() * kEpsilon<V>, unit);
  for (int i = 0; i < size; ++i) refused |= IsNonzero(a[i]) & Smaller(a[i], least);
  for (int i = 0; i < size; ++i) a[i] = Select(refused, V{}, a[i] * inverse);
  return unit;
}

template <class V>
void RotateWhere(const Mask<V>& mask, const V& c, const V& s, V* x, V* y, int count) {
  for (int i = 0; i < count; ++i) {
    const V a = x[i], b = y[i];
    x[i] = Select(mask, c * a - s * b, a);
    y[i] = Select(mask, s * a + c * b, b);
  }
}

// A selection sort, which leaves ties as LAPACK's does. `swap(mask, i, j)` moves the vectors.
template <class V, class Swap>
void SortAscending(V* keys, int n, const Swap& swap) {
  for (int i = 0; i + 1 < n; ++i) {
    V least = keys[i];
    Mask<V> best = Mask<V>{} + i;
    for (int j = i + 1; j < n; ++j) {
      const Mask<V> better = Less(keys[j], least);
      least = Select(better, keys[j], least);
      best ^= (best ^ j) & better;
    }
    for (int j = i + 1; j < n; ++j) {
      const Mask<V> chosen = IsNegative((best ^ j) - 1);
      SwapWhere(chosen, keys + i, keys + j);
      swap(chosen, i, j);
    }
  }
}

// Reduces a symmetric matrix, of which the lower triangle is read, to the diagonal d and the
// elements e beside it. The reflectors stay below e's place.
template <class V>
void Tridiagonalize(V* a, int n, V* d, V* e, V* taus, Mask<V>& refused) {
  for (int j = 0; j + 1 < n; ++j) {
    V *const v = a + j * n, *const w = d;
    const V tau = taus[j] = MakeReflectorOfLanes(v + j + 1, n - j - 1, refused);
    e[j] = v[j + 1];
    if (j + 2 == n) break;
    v[j + 1] = V{} + 1;
    V dot{};
    for (int i = j + 1; i < n; ++i) {
      V sum{};
      for (int c = j + 1; c < n; ++c) sum += a[std::max(i, c) + std::min(i, c) * n] * v[c];
      w[i] = tau * sum;
      dot += w[i] * v[i];
    }
    for (int i = j + 1; i < n; ++i) w[i] -= tau * dot / 2 * v[i];
    for (int c = j + 1; c < n; ++c) {
      for (int i = c; i < n; ++i) a[i + c * n] -= v[i] * w[c] + w[i] * v[c];
    }
  }
  for (int j = 0; j < n; ++j) d[j] = a[j + j * n];
}

// The implicit QL iteration. It takes the steps that LAPACK's takes, which gives the eigenvectors
// the same signs. They are the columns of z, which has no rows if they are not wanted.
template <class V>
struct Tridiagonal {
  V *d, *e, *z;
  int n, rows;

  void ReverseWhere(const Mask<V>& mask) const {
    for (int i = 0, j = n - 1; i < j; ++i, --j) {
      SwapWhere(mask, d + i, d + j);
      SwapWhere(mask, e + i, e + j - 1);
      SwapWhere(mask, z + i * rows, z + j * rows, rows);
    }
  }

  // Works from the end with the lesser element.
  void Diagonalize(Mask<V>& refused) const {
    const Mask<V> reversed = Smaller(d[n - 1], d[0]);
    ReverseWhere(reversed);
    for (int l = 0; l + 1 < n; ++l) {
      for (int sweep = 0;; ++sweep) {
        Mask<V> joined[kEighOrder], so_far = ~refused;  // Whether row i + 1 is in l's block.
        for (int i = l; i + 1 < n; ++i) {
          const V bound = kEpsilon<V> * kEpsilon<V> / 4 * Abs(d[i] * d[i + 1]);
          const auto matters = Less(bound + std::numeric_limits<LaneOf<V>>::min(), e[i] * e[i]);
          e[i] = Select(matters, e[i], V{});
          joined[i] = so_far &= matters;
        }
        joined[n - 1] = Mask<V>{};
        if (sweep == kMostSweeps) refused |= joined[l];
        if (sweep == kMostSweeps || !Any(joined[l])) break;
        if (const auto pair = joined[l] & ~joined[l + 1]; Any(pair)) SolvePair(l, pair, reversed);
        joined[l] = joined[l + 1];
        if (Any(joined[l])) Sweep(l, joined, refused);
      }
    }
    ReverseWhere(reversed);
  }

  // A block of two rows, in its first order. The eigenvalue of greater magnitude comes first.
  void SolvePair(int l, const Mask<V>& mask, const Mask<V>& reversed) const {
    V *const x = z + l * rows, *const y = x + rows;
    const V a = Select(reversed, d[l + 1], d[l]), c = Select(reversed, d[l], d[l + 1]), b = e[l];
    const V sum = a + c, gap = a - c, root = Sqrt(gap * gap + 4 * b * b);
    const V greater = (sum + TimesSign(root, sum)) / 2, lesser = a / greater * c - b / greater * b;
    const V far = gap + TimesSign(root, gap);
    const Mask<V> steep = Smaller(2 * b, far);
    const V tangent = -Select(steep, 2 * b, far) / Select(steep, far, 2 * b);
    const V major = 1 / Sqrt(1 + tangent * tangent), minor = tangent * major;
    const V p = Select(steep, minor, major), q = Select(steep, major, minor);
    const Mask<V> opposed = IsNegative(sum) ^ IsNegative(gap);
    const V cosine = Select(opposed, p, -q), sine = Select(opposed, q, p);
    RotateWhere(mask, cosine, Select(reversed, sine, -sine), x, y, rows);
    d[l] = Select(mask, Select(reversed, lesser, greater), d[l]);
    d[l + 1] = Select(mask, Select(reversed, greater, lesser), d[l + 1]);
    e[l] = Select(mask, V{}, b);
  }

  // Chases a bulge from the end of each lane's block up to row l, with Wilkinson's shift.
  void Sweep(int l, const Mask<V>* joined, Mask<V>& refused) const {
    const V one = V{} + 1, slope = (d[l + 1] - d[l]) / (2 * e[l]);
    const V shift = d[l] - e[l] / (slope + TimesSign(Sqrt(slope * slope + 1), slope));
    V c = one, s = one, p{}, g = d[n - 1] - shift;
    for (int i = n - 2; i >= l; --i) {
      const Mask<V> on = joined[i];
      const V f = s * e[i], b = c * e[i], squares = f * f + g * g;
      refused |= on & ~IsAccurate(squares);
      const V length = TimesSign(Sqrt(squares), g);
      c = Select(on, g / length, one);
      s = Select(on, f / length, one);
      e[i + 1] = Select(joined[i + 1], length, e[i + 1]);
      const V below = d[i + 1] - p, r = (d[i] - below) * s + 2 * c * b;
      p = Select(on, s * r, V{});
      d[i + 1] = Select(on, below + p, d[i + 1]);
      g = Select(on, c * r - b, d[i] - shift);
      RotateWhere(on, c, s, z + i * rows, z + (i + 1) * rows, rows);
    }
    d[l] -= p;
    e[l] = Select(joined[l], g, e[l]);
  }
};

template <class V>
V Dot(const V* x, const V* y, int n) {
  V sum{};
  for (int i = 0; i < n; ++i) sum += x[i] * y[i];
  return sum;
}

template <class V>
void SetIdentity(V* a, int n) {
  for (int i = 0; i < n * n; ++i) a[i] = V{};
  for (int i = 0; i < n; ++i) a[i + i * n] += 1;
}

// One-sided Jacobi: rotates pairs of columns, and those of v with them, until all are orthogonal.
template <class V>
void Orthogonalize(V* a, int m, int n, V* v, int v_rows, Mask<V>& refused) {
  const V negligible = V{} + kEpsilon<V> * kEpsilon<V> * kEpsilon<V> * kEpsilon<V>;
  const LaneOf<V> tolerance = kEpsilon<V> * (1 + std::sqrt(LaneOf<V>(m)));
  Mask<V> moved = ~Mask<V>{};
  for (int sweep = 0; sweep < kMostSweeps && Any(moved); ++sweep) {
    moved = Mask<V>{};
    // Pairs with the same sum share no column, so the processor overlaps their work.
    for (int sum = 1; sum <= 2 * n - 3; ++sum) {
      for (int i = std::max(0, sum - n + 1), j = sum - i; i < j; ++i, --j) {
        V *const x = a + i * m, *const y = a + j * m;
        const V xx = Dot(x, x, m), yy = Dot(y, y, m), xy = Dot(x, y, m);
        const V cosine = xy / tolerance;
        const Mask<V> on =
            Less(xx * yy, cosine * cosine) & Less(negligible, xx) & Less(negligible, yy);
        if (!Any(on)) continue;
        moved |= on;
        const V ratio = (yy - xx) / (2 * xy);
        const V t = 1 / (ratio + TimesSign(Sqrt(1 + ratio * ratio), ratio));
        const V c = 1 / Sqrt(1 + t * t);
        RotateWhere(on, c, c * t, x, y, m);
        RotateWhere(on, c, c * t, v + i * v_rows, v + j * v_rows, v_rows);
      }
    }
  }
  refused |= moved;
}

template <class V>
void Transpose(const V* from, int m, int n, V* to) {
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) to[j + i * n] = from[i + j * m];
  }
}

}  // namespace

template <class T>
bool LaneSpectra<T>::Eigh(const Batch& batch, bool upper, bool with_vectors, Each<T> matrices,
                          Each<T> values, Callback<int64_t> alone) {
  if (!FitsLanes<T>(batch, kEighOrder)) return false;
  const int n = batch.n, size = n * n, rows = with_vectors ? n : 0;
  const auto together = [=](auto& lanes, auto* a) {
    using V = std::decay_t<decltype(*a)>;
    V *const z = a + size, *const d = z + size, *const e = d + n, *const taus = e + n;
    lanes.Read({matrices.data, size}, a);
    // LAPACK reduces an upper triangle from its far corner.
    if (upper) std::reverse(a, a + size);
    for (int j = 1; j < n; ++j) std::fill_n(a + j * n, j, V{});
    const V unit = Normalize(a, size, lanes.refused);
    e[n - 1] = taus[0] = V{};
    Tridiagonalize(a, n, d, e, taus + 1, lanes.refused);
    if (with_vectors) {
      std::fill_n(z, n, V{});
      std::copy_n(a, size - n, z + n);
      MultiplyReflectors(z, n, n, taus, n);
    }
    if (upper) std::reverse(d, d + n), std::reverse(e, e + n - 1), std::reverse(z, z + rows * n);
    Tridiagonal<V>{d, e, z, n, rows}.Diagonalize(lanes.refused);
    SortAscending(d, n, [&](const auto& mask, int i, int j) {
      SwapWhere(mask, z + i * rows, z + j * rows, rows);
    });
    for (int i = 0; i < n; ++i) d[i] *= unit;
    lanes.Write(d, values);
    if (with_vectors) lanes.Write(z, matrices);
  };
  ForLanes<T>(batch, 16 * size * (n + 8), 2 * size + 3 * n, together, alone);
  return true;
}

// A wide matrix is done as its transpose. The long vectors come from a QR factorisation of the
// orthogonal columns, which completes them if the rank is low or the mode asks for all.
template <class T>
bool LaneSpectra<T>::Svd(const Batch& batch, char mode, Each<T> matrices, Each<T> values,
                         Each<T> u, Each<T> vt, Callback<int64_t> alone) {
  const int m = std::max(batch.m, batch.n), n = batch.k;
  const int columns = mode == 'A' ? m : n, rows = mode == 'N' ? 0 : n;
  if (!FitsLanes<T>(batch, kSvdOrder) || n > kSvdShortSide || columns > kSvdOrder) return false;
  const bool wide = batch.m < batch.n;
  const auto together = [=](auto& lanes, auto* a) {
    using V = std::decay_t<decltype(*a)>;
    V *const spare = a + m * columns, *const v = spare + m * columns, *const s = v + n * n;
    lanes.Read({matrices.data, matrices.size}, wide ? spare : a);
    if (wide) Transpose(spare, n, m, a);
    const V unit = Normalize(a, m * n, lanes.refused);
    SetIdentity(v, rows);
    Orthogonalize(a, m, n, v, rows, lanes.refused);
    for (int j = 0; j < n; ++j) s[j] = -Sqrt(Dot(a + j * m, a + j * m, m));
    SortAscending(s, n, [&](const auto& mask, int i, int j) {
      SwapWhere(mask, a + i * m, a + j * m, rows ? m : 0);
      SwapWhere(mask, v + i * rows, v + j * rows, rows);
    });
    for (int j = 0; j < n; ++j) s[j] *= -unit;
    if (rows) {
      QrOfLanes(a, m, n, spare, lanes.refused);
      for (int j = 0; j < n; ++j) {
        for (int i = 0; i < n; ++i) v[i + j * n] = TimesSign(v[i + j * n], a[j + j * m]);
      }
      MultiplyReflectors(a, m, columns, spare, n);
      wide ? Transpose(a, m, columns, spare) : Transpose(v, n, n, spare);
      lanes.Write(wide ? v : a, u);
      lanes.Write(spare, vt);
    }
    lanes.Write(s, values);
  };
  ForLanes<T>(batch, 32 * m * n * (n + 8), 2 * m * columns + n * n + n, together, alone);
  return true;
}

template struct LaneSpectra<float>;
template struct LaneSpectra<double>;

}  // namespace xla_py::library
