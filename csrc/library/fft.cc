// The target `xla_py.fft`: transforms of the last `rank` dimensions, whose operand and result are
// each a real array, a complex one, or its two parts. An `inverse` transform is scaled by 1 / n.
#include <algorithm>
#include <complex>
#include <memory>
#include <vector>

#include "buffers.h"
#include "fft_lines.h"
#include "isa.h"
#include "team.h"

namespace xla_py::library {
namespace {

constexpr int64_t kBlockElements = 1 << 14;

// The transformed axis is the middle one of a row-major [outer, n, inner] array.
struct Axis {
  int64_t outer, n, inner;

  int64_t size() const { return outer * n * inner; }
};

template <class T>
class Temporary {
 public:
  // The gap keeps the two planes out of the same cache sets.
  Temporary(const Team& team, int64_t size)
      : plane_(CeilDiv(size, 16) * 16 + 80), memory_(team.Allocate<T>(2 * plane_)) {}
  Planes<T> planes() const { return {memory_.get(), memory_.get() + plane_}; }

 private:
  int64_t plane_;
  ffi::Scratch<T> memory_;
};

// It can outgrow the arrays, so it comes from the allocator, which refuses what does not fit.
template <class T>
struct Table {
  ffi::Scratch<T> re{nullptr, nullptr}, im{nullptr, nullptr};

  Table() = default;
  template <class Entry>
  Table(const Team& team, int64_t n, const Entry& entry)
      : re(team.Allocate<T>(n)), im(team.Allocate<T>(n)) {
    for (int64_t i = 0; i < n; ++i) {
      const std::array<long double, 2> z = entry(i);
      re[i] = z[0], im[i] = z[1];
    }
  }
  Planes<const T> planes() const { return {re.get(), im.get()}; }
};

// Runs `body(row, i)` for each i of [first, last) in each row, in vector code. Iterations must be
// independent.
template <class Body>
void ForEachInRows(const Team& team, int64_t rows, int64_t first, int64_t last, const Body& body) {
  const int64_t pieces = CeilDiv(last - first, kBlockElements);
  team.ForRanges(
      rows * pieces, Grain(kBlockElements, last - first), [&](int64_t begin, int64_t end) {
        Vectorized([=](auto) {
          for (int64_t job = begin; job < end; ++job) {
            const int64_t row = job / pieces, start = first + job % pieces * kBlockElements;
            const int64_t stop = std::min(start + kBlockElements, last);
            XLA_PY_INDEPENDENT for (int64_t i = start; i < stop; ++i) body(row, i);
          }
        });
      });
}

// Calls `body(in_gap, out_gap)` with constants, which a loop needs if it is to be vectorised. At
// most one side is interleaved.
template <class Body>
void WithGaps(int in, int out, const Body& body) {
  constexpr std::integral_constant<int, 1> one;
  constexpr std::integral_constant<int, 2> two;
  in == 2 ? body(two, one) : out == 2 ? body(one, two) : body(one, one);
}

// A forward, complex transform of one length. `in` and `out` may be the same.
template <class T>
class Transform {
 public:
  virtual ~Transform() = default;
  virtual void Run(const Team& team, Axis axis, Planes<const T> in, Planes<T> out,
                   T scale) const = 0;

  // Null unless each line is transformed whole, in one lane.
  virtual const LineTransform<T>* lines() const { return nullptr; }

  // The best method for this many lines.
  static std::unique_ptr<Transform> For(const Team& team, int64_t n, int64_t lines);
};

template <class T>
class Direct final : public Transform<T> {
 public:
  Direct(const Team& team, int64_t n) : lines_(team, n) {}

  void Run(const Team& team, Axis axis, Planes<const T> in, Planes<T> out, T scale) const override {
    const std::array<int64_t, 3> strides{axis.n * axis.inner, 0, 1};
    lines_.Run(team, {{axis.outer, 1, axis.inner},
                      {in, strides, axis.inner},
                      {out, strides, axis.inner},
                      scale});
  }

  const LineTransform<T>* lines() const override { return &lines_; }

 private:
  LineTransform<T> lines_;
};

// Reads a line as a matrix, and transforms its columns and then its rows: that makes many short
// lines, to fill the lanes and the threads, of one long one.
template <class T>
class FourStep final : public Transform<T> {
 public:
  FourStep(const Team& team, int64_t height, int64_t width)
      : height_(height), width_(width), columns_(team, height), rows_(team, width) {
    const UnitRoots root(height * width);
    twiddles_ =
        Table<T>(team, height * width, [&](int64_t i) { return root(i / height * (i % height)); });
  }

  void Run(const Team& team, Axis axis, Planes<const T> in, Planes<T> out, T scale) const override {
    const auto [outer, n, inner] = axis;
    // The middle is transposed, and padded so that a column's elements do not share a cache set.
    const int64_t pitch = height_ * inner + (height_ * inner % 128 ? 0 : 16);
    const Temporary<T> middle(team, outer * width_ * pitch);
    const std::array<int64_t, 3> neighbours{n * inner, inner, 1};
    columns_.Run(team, {{outer, width_, inner},
                        {in, neighbours, width_ * inner},
                        {middle.planes(), {width_ * pitch, pitch, 1}, inner},
                        1,
                        {twiddles_.planes(), {0, height_, 0}, 1}});
    rows_.Run(team, {{outer, height_, inner},
                     {middle.planes(), {width_ * pitch, inner, 1}, pitch},
                     {out, neighbours, height_ * inner},
                     scale});
  }

 private:
  int64_t height_, width_;
  LineTransform<T> columns_, rows_;
  Table<T> twiddles_;
};

// Bluestein's algorithm: any transform is a convolution with a chirp, done at a fast length.
template <class T>
class Bluestein final : public Transform<T> {
 public:
  Bluestein(const Team& team, int64_t n, int64_t lines)
      : padded_(FastLength(2 * n - 1)), transform_(Transform<T>::For(team, padded_, lines)) {
    const UnitRoots root(2 * n);
    chirp_ = Table<T>(team, n, [&](int64_t i) { return Chirp(root, n, i); });
    TransformChirp(team.Solo(), n);
  }

  void Run(const Team& team, Axis axis, Planes<const T> in, Planes<T> out, T scale) const override {
    const Axis wide{axis.outer, padded_, axis.inner};
    const Temporary<T> temporary(team, wide.size());
    const Planes<T> work = temporary.planes();
    const int64_t narrow_step = axis.n * axis.inner, wide_step = padded_ * axis.inner;
    ForEachInRows(team, axis.outer, narrow_step, wide_step, [=](int64_t row, int64_t i) {
      work.re[row * wide_step + i] = work.im[row * wide_step + i] = 0;
    });
    Multiply(team, axis, in, narrow_step, chirp_, work, wide_step);
    transform_->Run(team, wide, work, work, 1);
    Multiply(team, wide, work, wide_step, spectrum_, work, wide_step);
    transform_->Run(team, wide, work.Swapped(), work.Swapped(), scale / padded_);
    Multiply(team, axis, work, wide_step, chirp_, out, narrow_step);
  }

 private:
  void TransformChirp(const Team& team, int64_t n) {
    spectrum_ = Table<T>(team, padded_, [&](int64_t i) -> std::array<long double, 2> {
      const int64_t distance = std::min(i, padded_ - i);
      if (distance >= n) return {};
      return {chirp_.re[distance], -chirp_.im[distance]};
    });
    const Planes<T> planes{spectrum_.re.get(), spectrum_.im.get()};
    transform_->Run(team, {1, padded_, 1}, planes, planes, 1);
  }

  // Multiplies element i of each line by entry i. The steps are those of the outer dimension.
  static void Multiply(const Team& team, Axis axis, Planes<const T> in, int64_t in_step,
                       const Table<T>& table, Planes<T> out, int64_t out_step) {
    WithGaps(in.gap, out.gap, [&](auto in_gap, auto out_gap) {
      const auto multiply = [=, by = table.planes()](int64_t outer, int64_t i, int64_t offset) {
        const int64_t from = (outer * in_step + offset) * in_gap;
        const int64_t to = (outer * out_step + offset) * out_gap;
        const T re = in.re[from], im = in.im[from], c = by.re[i], s = by.im[i];
        out.re[to] = re * c - im * s, out.im[to] = re * s + im * c;
      };
      if (axis.inner == 1) {
        ForEachInRows(team, axis.outer, 0, axis.n,
                      [=](int64_t row, int64_t i) { multiply(row, i, i); });
      } else {
        ForEachInRows(team, axis.outer * axis.n, 0, axis.inner, [=](int64_t row, int64_t j) {
          multiply(row / axis.n, row % axis.n, row % axis.n * axis.inner + j);
        });
      }
    });
  }

  int64_t padded_;
  std::unique_ptr<Transform<T>> transform_;
  Table<T> chirp_, spectrum_;
};

template <class T>
std::unique_ptr<Transform<T>> Transform<T>::For(const Team& team, int64_t n, int64_t lines) {
  const auto fills_lanes = [&](int64_t length) {  // For a short line, half of them are enough.
    return lines * (n / length) * sizeof(T) + (n <= 512) > 32;
  };
  int64_t height = 1;
  for (int64_t factor = 2; factor * factor <= n; ++factor) {
    if (n % factor == 0) height = factor;
  }
  // A convolution in lanes that are mostly empty would lose to one of the whole line.
  const auto suits = [&](int64_t length) {
    const std::vector<int> radices = Radices(length);
    return !radices.empty() && (radices[0] <= kMaxRadix || fills_lanes(length));
  };
  const bool is_lopsided = height < 16 && n <= 4 * kLongestLine;  // Its tiles would not be square.
  // Four steps would take a few short lines in two partial tiles each, lane by lane.
  if (n < (lines > 1 ? 128 : 64) || ((n <= kLongestLine || is_lopsided) && fills_lanes(n) && suits(n))) {
    return std::make_unique<Direct<T>>(team, n);
  }
  if (!suits(height) || !suits(n / height)) return std::make_unique<Bluestein<T>>(team, n, lines);
  return std::make_unique<FourStep<T>>(team, height, n / height);
}

// Transforms between real rows of n and complex rows of n / 2 + 1. An even n takes a complex
// transform of half that length, whose parts are the even and the odd elements.
template <class T>
class RealTransform {
 public:
  RealTransform(const Team& team, int64_t n, int64_t rows)
      : n_(n), half_(n / 2), transform_(Transform<T>::For(team, n % 2 ? n : half_, rows)) {
    if (n % 2 == 0) twiddles_ = Table<T>(team, half_, UnitRoots(n));
  }

  bool HasLines() const { return transform_->lines(); }

  // Whether it all happens while the rows are in lanes. Only then may their `pitch` have a gap.
  bool IsInLanes() const { return n_ % 2 == 0 && HasLines(); }

  void Forward(const Team& team, int64_t rows, const T* in, Planes<T> out, int64_t pitch) const {
    const int64_t n = n_, half = half_, length = n % 2 ? n : half;
    const auto pairs = Planes<const T>::Interleaved(in);
    if (IsInLanes()) return InLanes(team, rows, pairs, out, pitch, T(0.5), LineJob<T>::kFromReal);
    const Temporary<T> temporary(team, rows * length);
    const Planes<T> z = temporary.planes();
    if (n % 2) {
      std::fill_n(z.im, rows * n, 0);
      transform_->Run(team, {rows, n, 1}, {in, z.im}, z, 1);
      for (int64_t row = 0; row < rows; ++row) {
        const Planes<T> from = z + row * n, to = out + row * (half + 1);
        *from.im = 0;
        for (int64_t k = 0; k <= half; ++k) {
          to.re[k * to.gap] = from.re[k], to.im[k * to.gap] = from.im[k];
        }
      }
      return;
    }
    transform_->Run(team, {rows, half, 1}, pairs, z, 1);
    Untangle(team, rows, z, half, -1, T(0.5), out, half + 1);
    for (int64_t row = 0; row < rows; ++row) {
      const Planes<T> from = z + row * half, first = out + row * (half + 1), last = first + half;
      *first.re = *from.re + *from.im, *last.re = *from.re - *from.im;
      *first.im = *last.im = 0;
    }
  }

  // Ignores the imaginary parts that a real signal cannot have, as NumPy does.
  void Inverse(const Team& team, int64_t rows, Planes<const T> in, int64_t pitch, T* out) const {
    const int64_t n = n_, half = half_, length = n % 2 ? n : half;
    const auto pairs = Planes<T>::Interleaved(out).Swapped();
    if (IsInLanes()) return InLanes(team, rows, in, pairs, pitch, T(1) / n, LineJob<T>::kToReal);
    const Temporary<T> temporary(team, rows * length);
    const Planes<T> z = temporary.planes();
    if (n % 2) {
      for (int64_t row = 0; row < rows; ++row) {
        const Planes<const T> from = in + row * (half + 1);
        const Planes<T> to = z + row * n;
        *to.re = *from.re, *to.im = 0;
        for (int64_t k = 1; k <= half; ++k) {
          to.re[k] = to.re[n - k] = from.re[k * from.gap];
          to.im[k] = from.im[k * from.gap], to.im[n - k] = -to.im[k];
        }
      }
      return transform_->Run(team, {rows, n, 1}, z.Swapped(), {z.im, out}, T(1) / n);
    }
    Untangle(team, rows, in, half + 1, 1, 1, z, half);
    for (int64_t row = 0; row < rows; ++row) {
      const T first = *(in + row * (half + 1)).re, last = *(in + row * (half + 1) + half).re;
      z.re[row * half] = first + last, z.im[row * half] = first - last;
    }
    transform_->Run(team, {rows, half, 1}, z.Swapped(), pairs, T(1) / n);
  }

 private:
  void InLanes(const Team& team, int64_t rows, Planes<const T> in, Planes<T> out, int64_t pitch,
               T scale, typename LineJob<T>::Kind kind) const {
    const bool to_real = kind == LineJob<T>::kToReal;
    transform_->lines()->Run(team, {{rows, 1, 1},
                                    {in, {to_real ? pitch : half_, 0, 0}, 1},
                                    {out, {to_real ? half_ : pitch, 0, 0}, 1},
                                    scale,
                                    {},
                                    kind,
                                    twiddles_.planes()});
  }

  // All but the first and the last of each row.
  void Untangle(const Team& team, int64_t rows, Planes<const T> in, int64_t in_step, T sign,
                T scale, Planes<T> out, int64_t out_step) const {
    const Planes<const T> w = twiddles_.planes();
    WithGaps(in.gap, out.gap, [&](auto in_gap, auto out_gap) {
      ForEachInRows(team, rows, 1, half_, [=, half = half_](int64_t row, int64_t k) {
        const int64_t a = (row * in_step + k) * in_gap, b = (row * in_step + half - k) * in_gap;
        const auto z = Untangled(in.re[a], in.im[a], in.re[b], in.im[b], w.im[k], sign * w.re[k]);
        const int64_t to = (row * out_step + k) * out_gap;
        out.re[to] = scale * z[0], out.im[to] = scale * z[1];
      });
    });
  }

  int64_t n_, half_;
  std::unique_ptr<Transform<T>> transform_;
  Table<T> twiddles_;
};

// Runs `body(team, first, count)` on blocks of the outer dimension, each small enough that its
// passes stay in cache: one thread to a block if there are enough of them.
template <class Body>
void ForBlocks(const Team& team, Axis axis, bool in_lanes, const Body& body) {
  const int64_t size = axis.n * axis.inner;
  int64_t block = Grain(kBlockElements, size);
  if (size <= 2 * kLongestLine || (in_lanes && axis.inner == 1)) {
    block = team.Finer(CeilDiv(block, 16) * 16, axis.outer, 16);  // Whole tiles.
  }
  const bool share_blocks = size > 4 * kBlockElements && axis.outer < 2 * team.size();
  const bool alone = share_blocks || axis.outer <= block;
  (alone ? team.Solo() : team).ForRanges(axis.outer, block, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += block) {
      body(alone ? team : team.Solo(), first, std::min(block, end - first));
    }
  });
}

template <class T>
class Plan {
 public:
  // `dims` are those of the complex side. A `real_length` of zero means that both sides are
  // complex.
  Plan(const Team& team, const ffi::Buffer& complex, int64_t rank, int64_t real_length)
      : real_axis_{complex.size(1), real_length, 1}, spectrum_length_(complex.dim(-1)) {
    int64_t inner = 1;
    for (int64_t d = 1; d <= rank; inner *= complex.dim(-d++)) {
      const Axis axis{complex.size(d), complex.dim(-d), inner};
      if (d == 1 && real_length) {
        real_ = std::make_unique<RealTransform<T>>(team, real_length, axis.outer);
      } else {
        steps_.emplace_back(axis, Transform<T>::For(team, axis.n, axis.outer * inner));
      }
    }
  }

  void Complex(const Team& team, Planes<const T> in, Planes<T> out, bool inverse) const {
    if (inverse) in = in.Swapped(), out = out.Swapped();
    for (const auto& step : steps_) {
      const Axis axis = step.first;
      const bool in_lanes = step.second->lines();
      ForBlocks(team, axis, in_lanes, [&](const Team& own, int64_t first, int64_t count) {
        const int64_t offset = first * axis.n * axis.inner;
        step.second->Run(own, {count, axis.n, axis.inner}, in + offset, out + offset,
                         inverse ? T(1) / axis.n : 1);
      });
      in = out;
    }
  }

  void FromReal(const Team& team, const T* in, Planes<T> out) const {
    const int64_t pitch = Pitch();
    const bool is_padded = pitch != spectrum_length_;
    const Temporary<T> padded(team, is_padded ? real_axis_.outer * pitch : 0);
    const Planes<T> rows = is_padded ? padded.planes() : out;
    ForRows(team, [&](const Team& own, int64_t first, int64_t count) {
      real_->Forward(own, count, in + first * real_axis_.n, rows + first * pitch, pitch);
    });
    if (is_padded) return Columns(team, rows, pitch, out, spectrum_length_, 1);
    Complex(team, out, out, false);
  }

  void ToReal(const Team& team, Planes<const T> in, T* out) const {
    const int64_t pitch = Pitch();
    const Temporary<T> rows(team, steps_.empty() ? 0 : real_axis_.outer * pitch);
    if (pitch == spectrum_length_) {
      Complex(team, in, rows.planes(), true);
    } else {
      const T scale = T(1) / steps_[0].first.n;
      Columns(team, in.Swapped(), spectrum_length_, rows.planes().Swapped(), pitch, scale);
    }
    if (!steps_.empty()) in = rows.planes();
    ForRows(team, [&](const Team& own, int64_t first, int64_t count) {
      real_->Inverse(own, count, in + first * pitch, pitch, out + first * real_axis_.n);
    });
  }

 private:
  template <class Body>
  void ForRows(const Team& team, const Body& body) const {
    ForBlocks(team, real_axis_, real_->HasLines(), body);
  }

  // Of the half spectrum between the two passes of a plane. Its rows have an odd length, so unless
  // they are padded each vector of a column straddles two cache lines, which threads then share.
  int64_t Pitch() const {
    constexpr int64_t kLine = 64 / sizeof(T);
    const bool in_lanes = steps_.size() == 1 && steps_[0].second->lines() && real_->IsInLanes();
    const bool is_cached = real_axis_.size() <= 16 * kBlockElements;
    if (!in_lanes || !is_cached || spectrum_length_ < 4 * kLine) return spectrum_length_;
    return (CeilDiv(spectrum_length_, kLine) | 1) * kLine;  // An odd number spreads over the sets.
  }

  void Columns(const Team& team, Planes<const T> in, int64_t in_pitch, Planes<T> out,
               int64_t out_pitch, T scale) const {
    const auto& [axis, transform] = steps_[0];
    transform->lines()->Run(team, {{axis.outer, 1, axis.inner},
                                   {in, {axis.n * in_pitch, 0, 1}, in_pitch},
                                   {out, {axis.n * out_pitch, 0, 1}, out_pitch},
                                   scale});
  }

  Axis real_axis_;
  int64_t spectrum_length_;
  std::unique_ptr<RealTransform<T>> real_;
  std::vector<std::pair<Axis, std::unique_ptr<Transform<T>>>> steps_;
};

template <class T>
void FftAs(const ffi::Call& call) {
  const auto is_real = [](const ffi::Buffer& array) { return array.dtype == DataTypeOf<T>(); };
  const bool from_real = call.arg_count() == 1 && is_real(call.arg(0));
  const bool to_real = call.result_count() == 1 && is_real(call.result(0));
  Require(!(from_real && to_real), "one side must be complex");
  const ffi::Buffer& complex = from_real ? call.result(0) : call.arg(0);
  const ffi::Buffer& other = from_real ? call.arg(0) : call.result(0);
  const int64_t rank = call.attribute<int64_t>("rank"), size = complex.size();
  Require(rank >= 1 && rank <= complex.rank && rank <= other.rank, "the rank is out of range");
  Require(size > 0 && other.size() > 0, "an array is empty");
  const int64_t real_length = from_real || to_real ? other.dim(-1) : 0;
  Require(!real_length || complex.dim(-1) == real_length / 2 + 1, "the lengths do not match");
  const int64_t real_size = complex.size(1) * real_length;

  const Team team(call);
  const auto& plan = call.Cached<Plan<T>>([&] { return Plan<T>(team, complex, rank, real_length); });
  const auto in = [&]() -> Planes<const T> {
    if (call.arg_count() > 1) return {Operand<T>(call, 0, size), Operand<T>(call, 1, size)};
    const auto* numbers = Operand<std::complex<T>>(call, 0, size);
    return Planes<const T>::Interleaved(reinterpret_cast<const T*>(numbers));
  };
  const auto out = [&]() -> Planes<T> {
    if (call.result_count() > 1) return {Result<T>(call, 0, size), Result<T>(call, 1, size)};
    return Planes<T>::Interleaved(reinterpret_cast<T*>(Result<std::complex<T>>(call, 0, size)));
  };
  if (from_real) return plan.FromReal(team, Operand<T>(call, 0, real_size), out());
  if (to_real) return plan.ToReal(team, in(), Result<T>(call, 0, real_size));
  plan.Complex(team, in(), out(), call.attribute<bool>("inverse"));
}

const ffi::Registration kFft("xla_py.fft", [](const ffi::Call& call) {
  const DataType type = call.arg(0).dtype;
  type == DataType::kF64 || type == DataType::kC128 ? FftAs<double>(call) : FftAs<float>(call);
});

}  // namespace
}  // namespace xla_py::library
