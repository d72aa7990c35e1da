#include "fft_lines.h"

#include <algorithm>
#include <cmath>

#include "isa.h"
#include "tile.h"

namespace xla_py::library {
namespace {

constexpr size_t kCachedBytes = 24 << 10;

template <class V>
struct Complex {
  V re, im;

  XLA_PY_INLINE Complex operator+(const Complex& z) const { return {re + z.re, im + z.im}; }
  XLA_PY_INLINE Complex operator-(const Complex& z) const { return {re - z.re, im - z.im}; }
  XLA_PY_INLINE Complex Swapped() const { return {im, re}; }
  XLA_PY_INLINE Complex TimesMinusI() const { return {im, -re}; }
  template <class S>
  XLA_PY_INLINE Complex Times(const S& c) const {
    return {re * c, im * c};
  }
  template <class S>
  XLA_PY_INLINE Complex Times(const S& c, const S& s) const {
    return {re * c - im * s, re * s + im * c};
  }
};

// Calls `emit(k, value)` with the transform of `x`. Root j of the radix is `roots[j * step]`. A
// kRadix of zero stands for any odd one.
template <int kRadix, class Z, class Root, class Emit>
XLA_PY_INLINE void Butterfly(int radix, Z* x, const Root* roots, int64_t step, const Emit& emit) {
  if constexpr (kRadix == 2) {
    emit(0, x[0] + x[1]);
    emit(1, x[0] - x[1]);
  } else if constexpr (kRadix == 4) {
    const Z even = x[0] + x[2], odd = x[1] + x[3];
    const Z straight = x[0] - x[2], turned = (x[1] - x[3]).TimesMinusI();
    emit(0, even + odd);
    emit(1, straight + turned);
    emit(2, even - odd);
    emit(3, straight - turned);
  } else if constexpr (kRadix == 8) {
    Z even[] = {x[0], x[2], x[4], x[6]}, odd[] = {x[1], x[3], x[5], x[7]}, firsts[4];
    Butterfly<4>(4, even, roots, 0, [&](int k, const Z& value) { firsts[k] = value; });
    Butterfly<4>(4, odd, roots, 0, [&](int k, const Z& turned) {
      Z value = turned;
      if (k % 2) value = (value + value.TimesMinusI()).Times(roots[step][0]);
      if (k >= 2) value = value.TimesMinusI();
      emit(k, firsts[k] + value);
      emit(k + 4, firsts[k] - value);
    });
  } else {  // Inputs j and radix - j share a cosine, and so do the results.
    Z total = x[0];
    for (int j = 1; 2 * j < radix; ++j) {
      const Z sum = x[j] + x[radix - j];
      x[radix - j] = x[radix - j] - x[j];
      x[j] = sum;
      total = total + sum;
    }
    emit(0, total);
    for (int k = 1; 2 * k < radix; ++k) {
      Z cosines = x[0] + x[1].Times(roots[k * step][0]);
      Z sines = x[radix - 1].Times(roots[k * step][1]);
      for (int j = 2, turn = k; 2 * j < radix; ++j) {
        turn += turn + k < radix ? k : k - radix;
        cosines = cosines + x[j].Times(roots[turn * step][0]);
        sines = sines + x[radix - j].Times(roots[turn * step][1]);
      }
      emit(k, cosines + sines.TimesMinusI());
      emit(radix - k, cosines - sines.TimesMinusI());
    }
  }
}

// One pass, in place: among `count` elements, each `radix` transforms of length `done` become one.
template <int kRadix, class Z, class Root>
XLA_PY_INLINE void Pass(int any_radix, int64_t n, int64_t done, const Root* __restrict roots,
                        Z* __restrict z, int64_t count) {
  const int radix = kRadix ? kRadix : any_radix;
  const int64_t step = n / radix, turn = step / done;
  for (Z* first = z; first < z + count; first += done * radix) {
    for (int64_t q = 0; q < done; ++q) {
      Z x[kRadix ? kRadix : kMaxRadix];
      x[0] = first[q], x[1] = first[q + done];
      for (int j = 2; j < radix; ++j) x[j] = first[q + j * done];
      if (q) {
        for (int j = 1; j < radix; ++j) {
          x[j] = x[j].Times(roots[j * q * turn][0], roots[j * q * turn][1]);
        }
      }
      Butterfly<kRadix>(radix, x, roots, step,
                        [&](int k, const Z& value) { first[q + k * done] = value; });
    }
  }
}

// The first passes are all made on one piece before the next, which keeps them in the first cache.
template <class Z, class Root>
XLA_PY_INLINE void Passes(const std::vector<int>& radices, int64_t n, int64_t done,
                          const Root* roots, Z* z) {
  for (auto next = radices.begin(); next != radices.end();) {
    int64_t piece = done * *next;
    auto end = next + 1;
    while (end != radices.end() && piece * *end * sizeof(Z) <= kCachedBytes) piece *= *end++;
    for (Z* first = z; first < z + n; first += piece) {
      int64_t length = done;
      for (auto radix = next; radix != end; length *= *radix++) {
        switch (*radix) {
          case 2: Pass<2>(2, n, length, roots, first, piece); break;
          case 3: Pass<3>(3, n, length, roots, first, piece); break;
          case 4: Pass<4>(4, n, length, roots, first, piece); break;
          case 5: Pass<5>(5, n, length, roots, first, piece); break;
          case 8: Pass<8>(8, n, length, roots, first, piece); break;
          default: Pass<0>(*radix, n, length, roots, first, piece);
        }
      }
    }
    done = piece, next = end;
  }
}

// Between the transform of n pairs and their spectrum. `at(k)` is element k of either, for k <= n.
// From a spectrum, the parts come out swapped, so that a forward transform then is the inverse.
template <class At, class T>
XLA_PY_INLINE void Untangle(const At& at, int64_t n, Planes<const T> roots, bool to_spectrum) {
  const T sign = to_spectrum ? -1 : 1;
  for (int64_t k = 1; 2 * k <= n; ++k) {
    const auto a = at(k), b = at(n - k);
    const auto low = Untangled(a.re, a.im, b.re, b.im, roots.im[k], sign * roots.re[k]);
    const auto high = Untangled(b.re, b.im, a.re, a.im, roots.im[k], -sign * roots.re[k]);
    at(n - k) = {high[!to_spectrum], high[to_spectrum]};
    at(k) = {low[!to_spectrum], low[to_spectrum]};
  }
  const auto first = at(0);
  if (to_spectrum) {
    const decltype(first.re) zero{};
    at(0) = {(first.re + first.im) * T(2), zero}, at(n) = {(first.re - first.im) * T(2), zero};
  } else {
    at(0) = {first.re - at(n).re, first.re + at(n).re};
  }
}

template <class Tile, class T>
XLA_PY_INLINE Tile TileOf(const Lines<T>& lines, const std::array<int64_t, 3>& counts,
                          int64_t first, int used, int64_t n) {
  int64_t c = first % counts[2], b = first / counts[2] % counts[1];
  int64_t a = first / counts[2] / counts[1];
  return Tile(used, n, lines.element_stride, [&](int) {
    const auto& strides = lines.line_strides;
    const int64_t start = a * strides[0] + b * strides[1] + c * strides[2];
    if (++c == counts[2]) c = 0, ++b;
    if (b == counts[1]) b = 0, ++a;
    return start;
  });
}

}  // namespace

// A root is the product of two from short tables, in extended precision, turned by right angles.
UnitRoots::UnitRoots(int64_t n) : n_(n) {
  while (int64_t{1} << 2 * shift_ < n) ++shift_;
  const auto root = [&](int64_t quarters) -> std::array<long double, 2> {
    const long double angle = std::acos(0.0L) * quarters / n;
    return {std::cos(angle), -std::sin(angle)};
  };
  for (int64_t i = 0; i < int64_t{1} << shift_; ++i) {
    fine_.push_back(root(i));
    coarse_.push_back(root(i << shift_));
  }
}

std::array<long double, 2> UnitRoots::operator()(int64_t k) const {
  const int64_t quadrant = 4 * k / n_, rest = 4 * k % n_;
  const auto &a = coarse_[rest >> shift_], &b = fine_[rest & (fine_.size() - 1)];
  Complex<long double> root = Complex<long double>{a[0], a[1]}.Times(b[0], b[1]);
  for (int i = 0; i < quadrant % 4; ++i) root = root.TimesMinusI();
  return {root.re, root.im};
}

std::vector<int> Radices(int64_t n) {
  std::vector<int> radices;
  for (; n % 8 == 0 && n % 32 != 16; n /= 8) radices.push_back(8);  // 4 x 4 beats 8 x 2.
  for (; n % 4 == 0; n /= 4) radices.push_back(4);
  for (int radix = 2; radix <= kMaxRadix; ++radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  static_assert(kLongestLine < kMaxRadix * kMaxRadix, "what is left must be a prime");
  if (n > 1 && n <= kLongestLine) radices.push_back(std::exchange(n, 1));
  std::sort(radices.rbegin(), radices.rend());  // The first pass has no twiddle factors.
  return n == 1 ? radices : std::vector<int>{};
}

int64_t FastLength(int64_t n) {
  int64_t best = 2 * n;
  for (int64_t fives = 1; fives < best; fives *= 5) {
    for (int64_t odd = fives; odd < best; odd *= 3) {
      int64_t length = odd;
      while (length < n) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

template <class T>
LineTransform<T>::LineTransform(const Team& team, int64_t n)
    : n_(n), radices_(Radices(n)), roots_(n), places_(n + 1, n) {
  const UnitRoots root(n);
  for (int64_t k = 0; k < n; ++k) roots_[k] = {T(root(k)[0]), T(root(k)[1])};
  for (int64_t i = 0; i < n; ++i) {
    int64_t rest = i, place = 0;
    for (auto radix = radices_.rbegin(); radix != radices_.rend(); rest /= *radix++) {
      place = place * *radix + rest % *radix;
    }
    places_[i] = place;
  }
  if (n > 1 && radices_[0] > kMaxRadix) {
    PlanConvolution(team, radices_[0]);
    radices_.erase(radices_.begin());
  }
}

template <class T>
void LineTransform<T>::PlanConvolution(const Team& team, int64_t prime) {
  const int64_t length = FastLength(2 * prime - 1);
  convolution_ = std::make_unique<LineTransform>(team, length);
  const UnitRoots root(2 * prime);
  spectrum_.resize(length);
  for (int64_t i = 0; i < prime; ++i) {
    const auto [re, im] = Chirp(root, prime, i);
    chirp_.push_back({T(re), T(im)});
    spectrum_[i] = spectrum_[(length - i) % length] = {T(re), T(-im)};
  }
  const auto line = Planes<T>::Interleaved(spectrum_[0].data());
  convolution_->Run(team.Solo(), {{1, 1, 1}, {line, {}, 1}, {line, {}, 1}, T(1) / length});
}

// The first pass, for one run of the large prime. `work` has room for two convolutions.
template <class T>
template <class Z>
void LineTransform<T>::Convolve(Z* z, Z* work) const {
  const LineTransform& inner = *convolution_;
  const int64_t prime = chirp_.size(), length = inner.n_;
  Z* const product = work + length;
  for (int64_t i = 0; i < length; ++i) {
    work[inner.places_[i]] = i < prime ? z[i].Times(chirp_[i][0], chirp_[i][1]) : Z{};
  }
  _Pragma("GCC unroll 1") for (int turn = 0; turn < 2; ++turn) {
    Passes(inner.radices_, length, 1, inner.roots_.data(), turn ? product : work);
    for (int64_t i = 0; i < length && !turn; ++i) {
      product[inner.places_[i]] = work[i].Times(spectrum_[i][0], spectrum_[i][1]).Swapped();
    }
  }
  for (int64_t i = 0; i < prime; ++i) z[i] = product[i].Swapped().Times(chirp_[i][0], chirp_[i][1]);
}

template <class T>
void LineTransform<T>::Run(const Team& team, const LineJob<T>& job) const {
  constexpr int64_t kMaxLanes = 64 / sizeof(T);
  const int64_t n = n_, lines = job.counts[0] * job.counts[1] * job.counts[2];
  const bool from_real = job.kind == job.kFromReal, to_real = job.kind == job.kToReal;
  const int64_t grain = team.Finer(kMaxLanes * Grain(8192, kMaxLanes * n), lines, kMaxLanes);
  team.ForRanges(lines, grain, [&](int64_t begin, int64_t end) {
    const int64_t spare = std::max<int64_t>(job.factors.planes.re ? n : 0, 2 * spectrum_.size());
    const auto memory = team.Allocate<T>(2 * (n + 1 + spare) * kMaxLanes);
    Vectorized([&](auto bytes) {
      using Tile = Tile<T, bytes>;
      using V = typename Tile::V;
      using Z = Complex<V>;
      V* const parts = reinterpret_cast<V*>(memory.get());
      Z* const z = reinterpret_cast<Z*>(parts);
      const int32_t* const places = places_.data();
      for (int64_t first = begin; first < end; first += Tile::kLanes) {
        const int used = std::min<int64_t>(Tile::kLanes, end - first);
        const Planes<const T> in = job.in.planes;
        const Tile source = TileOf<Tile>(job.in, job.counts, first, used, n + to_real);
        if (in.gap == 2) {
          source.ReadPairs(std::min(in.re, in.im), [=, swap = in.im < in.re](int64_t i) -> V& {
            return parts[2 * places[i >> 1] + ((i & 1) ^ swap)];
          });
        } else {
          _Pragma("GCC unroll 1") for (int part = 0; part < 2; ++part) {
            source.Read(part ? in.im : in.re,
                        [=](int64_t i) -> V& { return parts[2 * places[i] + part]; });
          }
        }

        if (to_real) {
          Untangle([=](int64_t k) -> Z& { return z[places[k]]; }, n, job.real_roots, false);
        }
        const int64_t prime = chirp_.size();
        for (int64_t i = 0; prime && i < n; i += prime) Convolve(z + i, z + n + 1);
        Passes(radices_, n, prime ? prime : 1, roots_.data(), z);
        if (from_real) Untangle([=](int64_t k) -> Z& { return z[k]; }, n, job.real_roots, true);

        if (const Planes<const T> factors = job.factors.planes; factors.re) {
          Z* const by = z + n + 1;
          const Tile tile = TileOf<Tile>(job.factors, job.counts, first, used, n);
          _Pragma("GCC unroll 1") for (int part = 0; part < 2; ++part) {
            tile.Read(part ? factors.im : factors.re, part ? &by->im : &by->re, 2);
          }
          for (int64_t i = 0; i < n; ++i) z[i] = z[i].Times(by[i].re, by[i].im);
        }

        const Planes<T> out = job.out.planes;
        const Tile target = TileOf<Tile>(job.out, job.counts, first, used, n + from_real);
        const T scale = job.scale;
        if (out.gap == 2) {
          const int swap = out.im < out.re;
          target.WritePairs([=](int64_t i) { return parts[i ^ swap] * scale; }, out.re - swap);
        } else {
          _Pragma("GCC unroll 1") for (int part = 0; part < 2; ++part) {
            target.Write([=](int64_t i) { return parts[2 * i + part] * scale; },
                         part ? out.im : out.re);
          }
        }
      }
    });
  });
}

template class LineTransform<float>;
template class LineTransform<double>;

}  // namespace xla_py::library
