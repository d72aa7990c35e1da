// What the handlers of JAX's `lapack_*_ffi` targets share. Matrices are column-major.
#ifndef XLA_PY_LIBRARY_LAPACK_H_
#define XLA_PY_LIBRARY_LAPACK_H_

#include <algorithm>
#include <complex>
#include <cstring>
#include <limits>
#include <string_view>

#include "buffers.h"
#include "isa.h"
#include "team.h"

namespace xla_py::library {

template <class T>
using Real = decltype(std::real(T{}));

template <class T>
constexpr bool kIsComplex = !std::is_same_v<T, Real<T>>;

// LAPACK's letter for a type.
template <class T>
constexpr char kPrefix = "sdcz"[2 * kIsComplex<T> + (sizeof(Real<T>) == 8)];

constexpr char kTooLarge[] = "the matrices are too large for LAPACK's 32-bit integers";

// OpenBLAS has buffers for a fixed number of calls at once.
constexpr int64_t kMostCallers = 64;

// Routines go by their real names: with the prefix 'z', "sytrd" stands for zhetrd. Only a
// `threaded` one may use threads of its own.
void* FindRoutine(char prefix, const char* name, bool threaded);
void RegisterTarget(char prefix, const char* name, void (*handler)(const ffi::Call&));

// A LAPACK or BLAS routine, which takes every argument by address.
template <class T>
class Routine {
 public:
  explicit Routine(const char* name, bool threaded = false)
      : address_(FindRoutine(kPrefix<T>, name, threaded)) {}

  template <class... Args>
  void operator()(Args... args) const {
    reinterpret_cast<void (*)(decltype(Address(args))...)>(address_)(Address(args)...);
  }

 private:
  template <class Arg>
  static const void* Address(const Arg& arg) {
    if constexpr (std::is_pointer_v<Arg>) {
      return arg;
    } else {
      static_assert(std::is_same_v<Arg, int> || std::is_same_v<Arg, char> ||
                    std::is_same_v<Arg, T> || std::is_same_v<Arg, Real<T>>);
      return &arg;
    }
  }

  void* address_;
};

// One array for each matrix of a batch.
template <class T>
struct Each {
  T* data;
  int64_t size;

  T* operator[](int64_t i) const { return data + i * size; }
};

template <class T>
struct Workspace {
  T* work;
  int length;
  T* spare;  // As the `rwork` of a complex routine, it holds twice as many reals.
  int* integers;

  bool is_query() const { return length < 0; }
};

// LAPACK works out a workspace's length in 32-bit integers, and neither the answer to a query nor
// its own test of the length notices if they wrap. So each routine's needs are bounded here first.
class Needs {
 public:
  // The workspace holds `fixed` elements, and panels as long as `side` for the blocked algorithm.
  // If there are too few `reflectors` to make a block, `unblocked` elements are enough.
  Needs(int64_t fixed, int64_t side, int64_t reflectors = 0, int64_t unblocked = 0);

  // The length to use in place of a query's answer, or 0.
  int length() const { return length_; }

 private:
  int length_ = 0;
};

// A call on a batch of m x n matrices, whose shape is that of one operand.
class Batch {
 public:
  explicit Batch(const ffi::Call& call, int operand = 0);

  int64_t count;
  int m, n;
  int k;   // The lesser of m and n.
  int ld;  // The leading dimension, which LAPACK wants to be positive.
  int64_t size;
  Team team;

  void RequireSquare() const { Require(m == n, "the matrices must be square"); }

  // An attribute that holds one of these letters.
  char Letter(const char* name, std::string_view allowed) const;

  template <class T>
  Each<const T> In(int operand, int64_t each) const {
    return {Operand<T>(call_, operand, count * each), each};
  }

  template <class T>
  Each<T> Out(int result, int64_t each) const {
    return {Result<T>(call_, result, count * each), each};
  }

  // For a result that the routine may leave unwritten.
  template <class T>
  Each<T> Zeroed(int result, int64_t each) const {
    const Each<T> out = Out<T>(result, each);
    if (count * each > 0) std::memset(static_cast<void*>(out.data), 0, count * each * sizeof(T));
    return out;
  }

  // A result that starts as a copy of an operand, unless they are one buffer.
  template <class T>
  Each<T> InOut(int operand, int result, int64_t each) const {
    const Each<T> out = Out<T>(result, each);
    const T* in = In<T>(operand, each).data;
    if (in != out.data) std::copy_n(in, count * each, out.data);
    return out;
  }

  // Runs `body(begin, end)` on ranges of the batch. `cost` is about the number of operations for
  // one matrix.
  void ForRanges(int64_t cost, Ranges body) const;

  // Runs `body(i, team)` for each matrix, with a thread each if there are enough for the pool.
  void ForEachLarge(Callback<int64_t, const Team&> body) const;

  // Whether the matrices are so few and so large that one thread each would waste the machine.
  bool IsHuge() const { return count < 4 && double(size) * k > 1024.0 * 1024 * 1024; }

  // Runs `routine(i, workspace)` for each matrix, after once with a length of -1, which asks LAPACK
  // for the length. `spares` and `integers` are the sizes of the workspace's other arrays.
  template <class T>
  void ForEach(const Needs& needs, int64_t spares, int64_t integers,
               Callback<int64_t, const Workspace<T>&> routine) const {
    const auto body = [&](int64_t begin, int64_t end) {
      ForSome<T>(begin, end, needs, spares, integers, routine);
    };
    IsHuge() ? team.Solo().ForRanges(count, 1, body) : ForRanges(16 * size * k + 2000, body);
  }

  // The same for the matrices in [begin, end), on this thread.
  template <class T>
  void ForSome(int64_t begin, int64_t end, const Needs& needs, int64_t spares, int64_t integers,
               Callback<int64_t, const Workspace<T>&> routine) const {
    const auto spare = team.Allocate<T>(spares);
    const auto integer = team.Allocate<int>(integers);
    int length = needs.length();
    if (!length) {
      T answer{};
      routine(begin, {&answer, -1, spare.get(), integer.get()});
      // The answer is a T, so it may have been rounded down.
      const double epsilon = std::numeric_limits<Real<T>>::epsilon();
      Require(std::real(answer) >= 0, kTooLarge);
      length = Narrow(std::max(1.0, std::real(answer) * (1 + epsilon)));
    }
    const auto work = team.Allocate<T>(length);
    for (int64_t i = begin; i < end; ++i)
      routine(i, {work.get(), length, spare.get(), integer.get()});
  }

  static int Narrow(int64_t value) {
    Require(value <= std::numeric_limits<int>::max(), kTooLarge);
    return value;
  }

 private:
  const ffi::Call& call_;
};

// A routine that has no blocked version here, so that only the library can share out one matrix.
template <class T>
class WholeRoutine {
 public:
  explicit WholeRoutine(const char* name) : serial_(name), threaded_(name, true) {}

  const Routine<T>& serial() const { return serial_; }
  const Routine<T>& For(const Batch& batch) const { return batch.IsHuge() ? threaded_ : serial_; }

 private:
  Routine<T> serial_, threaded_;
};

// Registers `Handler<T>::Run` for the four types.
template <template <class> class Handler>
struct LapackRegistration {
  explicit LapackRegistration(const char* name) {
    RegisterTarget('s', name, Handler<float>::Run);
    RegisterTarget('d', name, Handler<double>::Run);
    RegisterTarget('c', name, Handler<std::complex<float>>::Run);
    RegisterTarget('z', name, Handler<std::complex<double>>::Run);
  }
};

// The plain formula: std::complex's operator* tests every product for NaN.
template <class T>
inline T Times(const T& a, const T& b) {
  return a * b;
}
template <class T>
inline std::complex<T> Times(const std::complex<T>& a, const std::complex<T>& b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

template <class T>
inline T Conj(const T& x) {
  return x;
}
template <class T>
inline std::complex<T> Conj(const std::complex<T>& z) {
  return std::conj(z);
}

// The magnitude by which LAPACK chooses pivots.
template <class T>
inline Real<T> Abs1(const T& x) {
  return kIsComplex<T> ? std::abs(std::real(x)) + std::abs(std::imag(x)) : std::abs(std::real(x));
}

}  // namespace xla_py::library

#endif  // XLA_PY_LIBRARY_LAPACK_H_
