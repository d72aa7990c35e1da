// Moves several lines of numbers into and out of vectors, one line per lane.
#ifndef XLA_PY_LIBRARY_TILE_H_
#define XLA_PY_LIBRARY_TILE_H_

#include <algorithm>
#include <cstdint>

#include "isa.h"

namespace xla_py::library {

template <class T, int kBytes, class Lanes = std::make_integer_sequence<int, kBytes / sizeof(T)>>
class Tile;

template <class T, int kBytes, int... kLane>
class Tile<T, kBytes, std::integer_sequence<int, kLane...>> {
 public:
  using V = Vector<T, kBytes>;
  static constexpr int kLanes = sizeof...(kLane);

  // `start(lane)` is where a line begins. Lanes from `used` on repeat the last line.
  template <class Start>
  Tile(int used, int64_t n, int64_t stride, const Start& start)
      : n_(n), stride_(stride), used_(used) {
    for (int lane = 0; lane < kLanes; ++lane) {
      starts_[lane] = lane == 0 || lane < used ? start(lane) : starts_[lane - 1];
      adjacent_ &= starts_[lane] == starts_[0] + lane;
    }
  }

  // Element i goes to `to[i * step]`.
  void Read(const T* base, V* to, int64_t step) const {
    Read(base, [=](int64_t i) -> V& { return to[i * step]; });
  }

  void Write(const V* from, int64_t step, T* base) const {
    Write([=](int64_t i) -> const V& { return from[i * step]; }, base);
  }

  // Element i goes to `to(i)`.
  template <class To>
  void Read(const T* base, const To& to) const {
    if (adjacent_) {
      for (int64_t i = 0; i < n_; ++i) to(i) = Load<V>(base + starts_[0] + i * stride_);
    } else if (stride_ == 1 && n_ >= kLanes) {
      ReadRows(base, 1, to);
    } else {
      ReadEach(base, 1, to);
    }
  }

  template <class From>
  void Write(const From& from, T* base) const {
    if (adjacent_) {
      for (int64_t i = 0; i < n_; ++i) Store(base + starts_[0] + i * stride_, from(i));
    } else if (stride_ == 1 && n_ >= kLanes) {
      WriteRows(from, 1, base);
    } else {
      WriteEach(from, 1, base);
    }
  }

  // For elements that are pairs of numbers, which go to `to(2 * i)` and `to(2 * i + 1)`.
  template <class To>
  void ReadPairs(const T* base, const To& to) const {
    if (adjacent_) {
      for (int64_t i = 0; i < n_; ++i) {
        const T* pairs = base + 2 * (starts_[0] + i * stride_);
        const V low = Load<V>(pairs), high = Load<V>(pairs + kLanes);
        to(2 * i) = XLA_PY_SHUFFLE(V, low, high, (2 * kLane)...);
        to(2 * i + 1) = XLA_PY_SHUFFLE(V, low, high, (2 * kLane + 1)...);
      }
    } else if (stride_ == 1 && 2 * n_ >= kLanes) {
      ReadRows(base, 2, to);
    } else {
      ReadEach(base, 2, to);
    }
  }

  template <class From>
  void WritePairs(const From& from, T* base) const {
    if (adjacent_) {
      for (int64_t i = 0; i < n_; ++i) {
        T* pairs = base + 2 * (starts_[0] + i * stride_);
        Store(pairs, Zip<0>(from(2 * i), from(2 * i + 1)));
        Store(pairs + kLanes, Zip<1>(from(2 * i), from(2 * i + 1)));
      }
    } else if (stride_ == 1 && 2 * n_ >= kLanes) {
      WriteRows(from, 2, base);
    } else {
      WriteEach(from, 2, base);
    }
  }

 private:
  static constexpr int kFew = 4;

  // In these an element is `parts` numbers.
  template <class To>
  void ReadRows(const T* base, int parts, const To& to) const {
    const int64_t n = n_ * parts;
    for (int64_t next = 0; next < n; next += kLanes) {
      const int64_t i = next + kLanes > n ? n - kLanes : next;
      V square[kLanes] = {Load<V>(base + starts_[kLane] * parts + i)...};
      Transpose(square);
      ((to(i + kLane) = square[kLane]), ...);
    }
  }

  template <class From>
  void WriteRows(const From& from, int parts, T* base) const {
    const int64_t n = n_ * parts;
    for (int64_t next = 0; next < n; next += kLanes) {
      const int64_t i = next + kLanes > n ? n - kLanes : next;
      V square[kLanes] = {from(i + kLane)...};
      Transpose(square);
      (Store(base + starts_[kLane] * parts + i, square[kLane]), ...);
    }
  }

  template <class To>
  void ReadEach(const T* base, int parts, const To& to) const {
    for (int64_t i = 0; i < n_ * parts; ++i) {
      const T* first = base + (parts == 1 ? i * stride_ : (i & -2) * stride_ + (i & 1));
      // One line is often all that is left over, as of a spectrum's n / 2 + 1.
      to(i) = used_ == 1      ? V{first[starts_[kLane * 0] * parts]...}
              : used_ <= kFew ? V{first[starts_[std::min(kLane, kFew - 1)] * parts]...}
                              : V{first[starts_[kLane] * parts]...};
    }
  }

  template <class From>
  void WriteEach(const From& from, int parts, T* base) const {
    for (int64_t i = 0; i < n_ * parts; ++i) {
      T* first = base + (parts == 1 ? i * stride_ : (i & -2) * stride_ + (i & 1));
      if (used_ == 1) {
        first[starts_[0] * parts] = from(i)[0];
      } else if (used_ <= kFew) {
        ((kLane < kFew ? first[starts_[kLane] * parts] = from(i)[kLane] : 0), ...);
      } else {
        ((first[starts_[kLane] * parts] = from(i)[kLane]), ...);
      }
    }
  }

  // log2(kLanes) perfect shuffles.
  template <int kLeft = kLanes>
  static XLA_PY_INLINE void Transpose(V* square) {
    if constexpr (kLeft > 1) {
      const V zipped[] = {Zip<kLane % 2>(square[kLane / 2], square[(kLane + kLanes) / 2])...};
      ((square[kLane] = zipped[kLane]), ...);
      Transpose<kLeft / 2>(square);
    }
  }

  template <int kHalf>
  static XLA_PY_INLINE V Zip(const V& a, const V& b) {
    return XLA_PY_SHUFFLE(V, a, b, ((kHalf * kLanes + kLane) / 2 + kLane % 2 * kLanes)...);
  }

  int64_t starts_[kLanes];
  int64_t n_, stride_;
  int used_;
  bool adjacent_ = true;
};

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_TILE_H_
