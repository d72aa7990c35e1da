// QR factorisation, and the products of its Householder reflectors.
#include <cmath>

#include "blocked.h"
#include "reflectors.h"

namespace xla_py::library {
namespace {

// Up to this many elements, the code here beats a call of LAPACK.
constexpr int kSmallOrder = 24, kSmallMatrix = kSmallOrder * kSmallOrder;

bool IsLarge(const Batch& b) { return b.size >= 96 * 96 && (b.k > 12 || b.m >= 2048); }

// These calls have no `info` to give, and it can only say that an argument was refused.
void RequireAccepted(int info) { Require(info == 0, "LAPACK refused one of its arguments"); }

// Runs `together` on vector lanes if the batch suits them, and `alone(i)` on the other matrices.
template <class T, class Together>
void ForSmall(const Batch& b, const Together& together, Callback<int64_t> alone) {
  const int64_t cost = b.size * (b.k + 8);
  if (FitsLanes<T>(b, kSmallOrder)) return ForLanes<T>(b, cost, b.size + b.k, together, alone);
  b.ForRanges(cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) alone(i);
  });
}

template <class T>
struct Geqrf {
  static void Run(const ffi::Call& call) {
    static const Routine<T> geqrf("geqrf");
    const Batch b(call);
    const Needs needs(0, b.n, b.k, b.n);
    const auto a = b.InOut<T>(0, 0, b.size), taus = b.Out<T>(1, b.k);
    if (IsLarge(b)) {
      return b.ForEachLarge(
          [&](int64_t i, const Team& team) { Blocked<T>::Qr(team, b.m, b.n, a[i], taus[i]); });
    }
    if (b.size > kSmallMatrix) {
      return b.ForEach<T>(needs, 0, 0, [&](int64_t i, const Workspace<T>& w) {
        int info = 0;
        geqrf(b.m, b.n, a[i], b.ld, taus[i], w.work, w.length, &info);
        RequireAccepted(info);
      });
    }
    const auto together = [=, m = b.m, n = b.n](auto& lanes, auto* v) {
      lanes.Read({a.data, a.size}, v);
      QrOfLanes(v, m, n, v + a.size, lanes.refused);
      lanes.Write(v, a);
      lanes.Write(v + a.size, taus);
    };
    ForSmall<T>(b, together, [&](int64_t i) {
      for (int j = 0; j < b.k; ++j) {
        taus[i][j] = MakeReflector(a[i] + j + j * b.m, b.m - j);
        Reflect(a[i], b.m, b.n, j, Conj(taus[i][j]));
      }
    });
  }
};

template <class T>
struct Geqp3 {
  static void Run(const ffi::Call& call) {
    static const WholeRoutine<T> whole("geqp3");
    const Batch b(call);
    const Routine<T>& geqp3 = whole.For(b);
    const int64_t n = b.n;
    const Needs needs(2 * n, n + 1, b.k, 3 * n + 1);
    const auto a = b.InOut<T>(0, 0, b.size), taus = b.Out<T>(2, b.k);
    const auto columns = b.InOut<int>(1, 1, b.n);
    b.ForEach<T>(needs, b.n, 0, [&](int64_t i, const Workspace<T>& w) {
      int info = 0;
      if constexpr (kIsComplex<T>) {
        geqp3(b.m, b.n, a[i], b.ld, columns[i], taus[i], w.work, w.length, w.spare, &info);
      } else {
        geqp3(b.m, b.n, a[i], b.ld, columns[i], taus[i], w.work, w.length, &info);
      }
      RequireAccepted(info);
    });
  }
};

int CountReflectors(const ffi::Call& call, int most) {
  Require(call.arg(1).rank > 0 && call.arg(1).dim(-1) <= most, "there are too many reflectors");
  return call.arg(1).dim(-1);
}

template <class T>
struct Orgqr {
  static void Run(const ffi::Call& call) {
    static const Routine<T> orgqr("orgqr");
    const Batch b(call);
    Require(b.m >= b.n, "the matrices must not be wider than they are tall");
    const int k = CountReflectors(call, b.n);
    const auto a = b.InOut<T>(0, 0, b.size);
    const auto taus = b.In<T>(1, k);
    if (IsLarge(b)) {
      return b.ForEachLarge([&](int64_t i, const Team& team) {
        Blocked<T>::MultiplyReflectors(team, b.m, b.n, k, a[i], taus[i]);
      });
    }
    if (b.size > kSmallMatrix) {
      return b.ForEach<T>(Needs(0, b.n), 0, 0, [&](int64_t i, const Workspace<T>& w) {
        int info = 0;
        orgqr(b.m, b.n, k, a[i], b.ld, taus[i], w.work, w.length, &info);
        RequireAccepted(info);
      });
    }
    const auto together = [=, m = b.m, n = b.n](auto& lanes, auto* v) {
      lanes.Read({a.data, a.size}, v);
      lanes.Read(taus, v + a.size);
      MultiplyReflectors(v, m, n, v + a.size, k);
      lanes.Write(v, a);
    };
    ForSmall<T>(b, together, [&](int64_t i) { MultiplyReflectors(a[i], b.m, b.n, taus[i], k); });
  }
};

template <class T>
struct Ormqr {
  static void Run(const ffi::Call& call) {
    static const WholeRoutine<T> whole("ormqr");
    const Batch b(call, 2), reflectors(call, 0);
    const Routine<T>& ormqr = whole.For(b);
    const bool left = call.attribute<bool>("left");
    const char trans = !call.attribute<bool>("transpose") ? 'N' : kIsComplex<T> ? 'C' : 'T';
    Require(reflectors.m == (left ? b.m : b.n), "the reflectors have the wrong length");
    const int k = CountReflectors(call, reflectors.k);
    const int side = left ? b.n : b.m;
    const Needs needs(0, side, k, side);
    const auto taus = b.In<T>(1, k);
    const auto c = b.InOut<T>(2, 0, b.size);
    const auto a = b.In<T>(0, reflectors.size);
    b.ForEach<T>(needs, a.size, 0, [&](int64_t i, const Workspace<T>& w) {
      std::copy_n(a[i], a.size, w.spare);  // LAPACK writes to the reflectors while it works.
      int info = 0;
      ormqr(left ? 'L' : 'R', trans, b.m, b.n, k, w.spare, reflectors.ld, taus[i], c[i], b.ld,
            w.work, w.length, &info);
      RequireAccepted(info);
    });
  }
};

const LapackRegistration<Geqrf> kGeqrf("geqrf");
const LapackRegistration<Geqp3> kGeqp3("geqp3");
const LapackRegistration<Orgqr> kOrgqr("orgqr");
const LapackRegistration<Ormqr> kOrmqr("ormqr");

}  // namespace
}  // namespace xla_py::library
