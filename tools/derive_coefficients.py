"""Derives the polynomials and constants of xla_py.kernel.math.

    python tools/derive_coefficients.py > src/xla_py/kernel/math/coefficients.py

Each polynomial is the weighted minimax fit that the exchange algorithm finds on a grid. Its
coefficients are then rounded one at a time, and the later ones absorb the error of each rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mpmath as mp

Real = Any
Function = Callable[[Real], Real]

DIGITS = 100
GRID_POINTS = 600
PRECISIONS = {"F32": 24, "F64": 53}
INVERSE_PI_BITS = 1280


class Fit(NamedTuple):
    """A polynomial P of `terms` terms that minimises the largest `weight * |P - target|`."""

    name: str
    meaning: str
    terms: int
    low: Real
    high: Real
    target: Function
    weight: Function


def odd_tail(name: str, f: Function, terms: int, limit: Real, formula: str = "") -> Fit:
    """For the least relative error of an odd function that starts as x."""

    def target(z: Real) -> Real:
        return (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    formula = formula or f"{name.lower()}(x)"
    meaning = f"{formula} = x + x^3 P(x^2) for |x| <= {mp.nstr(limit, 4)}"
    return Fit(name, meaning, terms, 0, limit**2, target, lambda z: z / (1 + z * target(z)))


def fits(precision: str) -> list[Fit]:
    def pick(for_f32: float, for_f64: float) -> Any:
        return for_f32 if precision == "F32" else for_f64

    half_ln2 = mp.log(2) / 2 * mp.mpf("1.0001")

    def atanh_tail(z: Real) -> Real:
        s = mp.sqrt(z)
        return ((2 * mp.atanh(s / 2) / s - 1) / z - mp.mpf(1) / 12) / z

    return [
        Fit(
            "EXP",
            "exp(x) = 1 + x P(x) for |x| <= log(2) / 2",
            pick(5, 11),
            -half_ln2,
            half_ln2,
            lambda x: mp.expm1(x) / x,
            # In units of the last place, which is half as large below 1.
            lambda x: -2 * x if x < 0 else x,
        ),
        Fit(
            "EXPM1",
            "exp(x) = 1 + x + x^2 P(x) for |x| <= log(2) / 2",
            pick(5, 10),
            -half_ln2,
            half_ln2,
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / abs(mp.expm1(x)),
        ),
        Fit(
            "LOG1P",
            "log(1 + x) = x + x^2 P(x) for -1/4 <= x <= 1/2",
            pick(8, 20),
            -0.25,
            0.5,
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / abs(mp.log1p(x)),
        ),
        Fit(
            "EXP2",
            "2^x = 1 + x P(x) for |x| <= 1/2",
            pick(6, 11),
            -0.5,
            0.5,
            lambda x: (2**x - 1) / x,
            lambda x: -2 * x if x < 0 else x,
        ),
        Fit(
            "LOG2",
            "log2(1 + x) = x / log(2) + x^2 P(x) for -1/4 <= x <= 1/2",
            pick(9, 20),
            -0.25,
            0.5,
            lambda x: (mp.log1p(x) - x) / x**2 / mp.log(2),
            lambda x: x**2 / abs(mp.log(1 + x, 2)),
        ),
        Fit(
            "LOG_RATIO",
            "log((2 + x) / (2 - x)) = x + x^3 / 12 + x^5 P(x^2) for |x| <= 0.3432",
            pick(3, 7),
            0,
            mp.mpf("0.3432") ** 2,
            atanh_tail,
            lambda z: z**2,
        ),
        odd_tail("TANH", mp.tanh, pick(3, 7), mp.mpf("0.244")),
        odd_tail("SINH", mp.sinh, pick(4, 7), mp.mpf(1)),
        odd_tail("SIN", mp.sin, pick(3, 6), mp.mpf("0.8")),
        odd_tail("ATAN", mp.atan, pick(9, 20), mp.mpf(1)),
        Fit(
            "COS",
            "cos(x) = 1 + x^2 P(x^2) for |x| <= 0.8",
            pick(4, 7),
            0,
            mp.mpf("0.8") ** 2,
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z,
        ),
        Fit(
            "ERF",
            "erf(x) = x + x P(x^2) for |x| <= 1",
            pick(6, 12),
            0,
            1,
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        ),
        Fit(
            "ERFC",
            f"erfc(1 + x) = P(x)^4 for 0 <= x <= {pick(3, 5)}",
            pick(8, 20),
            0,
            pick(3, 5),
            lambda x: mp.erfc(1 + x) ** 0.25,
            # The floor keeps P near its target where erfc is far below the last place.
            lambda x: 4 * mp.erfc(1 + x) ** 0.75 + pick(2e-5, 2e-11),
        ),
        *gamma_fits(pick),
    ]


def gamma_fits(pick: Callable[[float, float], Any]) -> list[Fit]:
    """These run in f64 for both types. Those for f32 are only shorter."""
    zero = digamma_zero()

    def lgamma_factor(x: Real) -> Real:
        return mp.loggamma(2 + x) / (x * (1 + x))

    def stirling_tail(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

    def digamma_factor(x: Real) -> Real:
        return mp.digamma(2 + x) / (2 + x - zero)

    def digamma_tail(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return (mp.digamma(x) - mp.log(x) + 1 / (2 * x)) / z

    return [
        Fit(
            "LGAMMA",
            "lgamma(2 + x) = x (1 + x) P(x) for -3/4 <= x <= 1/4",
            pick(9, 19),
            -0.75,
            0.25,
            lgamma_factor,
            lambda x: 1 / lgamma_factor(x),
        ),
        Fit(
            "STIRLING",
            "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x for x >= 33/4",
            pick(2, 6),
            0,
            1 / mp.mpf(8.25) ** 2,
            stirling_tail,
            mp.sqrt,
        ),
        Fit(
            "DIGAMMA",
            "digamma(2 + x) = (2 + x - DIGAMMA_ZERO) P(x) for |x| <= 1",
            pick(14, 29),
            -1,
            1,
            digamma_factor,
            lambda x: 1 / digamma_factor(x),
        ),
        Fit(
            "DIGAMMA_TAIL",
            "digamma(x) = log(x) - 1 / (2 x) + P(1 / x^2) / x^2 for x >= 3",
            pick(4, 12),
            0,
            mp.mpf(1) / 9,
            digamma_tail,
            lambda z: z,
        ),
    ]


def reflection_fits() -> list[Fit]:
    """For negative arguments, where terms cancel, so that f32 needs every bit of f64 too."""
    return [
        odd_tail("SINPI", lambda x: mp.sinpi(x) / mp.pi, 8, mp.mpf(0.5), "sin(pi x) / pi"),
        Fit(
            "COTPI",
            "pi cot(pi x) = 1 / x + x P(x^2) for |x| <= 1/2",
            15,
            0,
            0.25,
            lambda z: mp.pi * mp.cot(mp.pi * mp.sqrt(z)) / mp.sqrt(z) - 1 / z,
            mp.sqrt,
        ),
    ]


def digamma_zero() -> Real:
    return mp.findroot(mp.digamma, 1.46)


def solve(rows: list[list[Real]], right: list[Real]) -> list[Real]:
    return list(mp.lu_solve(mp.matrix(rows), mp.matrix(right)))


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    """The positions of `count` large errors of alternating sign."""
    peaks = [0]
    for i, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def derive(fit: Fit, bits: int) -> tuple[list[float], Real]:
    """The rounded coefficients, constant term first, and their largest weighted error."""
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cos(mp.pi * (i + 0.5) / GRID_POINTS) for i in range(GRID_POINTS)]
    targets, weights = [fit.target(x) for x in grid], [fit.weight(x) for x in grid]
    n = fit.terms
    powers = [[x**power for power in range(2 * n)] for x in grid]

    def errors(coefficients: list[Real]) -> list[Real]:
        values = (mp.fdot(coefficients, row[:n]) for row in powers)
        return [w * (v - t) for v, t, w in zip(values, targets, weights, strict=True)]

    nodes: list[int] = []
    peaks = [(GRID_POINTS - 1) * k // n for k in range(n + 1)]
    while peaks != nodes:
        nodes = peaks
        rows = [[*powers[i][:n], (-1) ** k / weights[i]] for k, i in enumerate(nodes)]
        coefficients = solve(rows, [targets[i] for i in nodes])[:n]
        peaks = alternating_peaks(errors(coefficients), n + 1)

    squares = [weight**2 for weight in weights]
    moments = [mp.fdot(squares, column) for column in zip(*powers, strict=True)]
    for k in range(n):
        exact, coefficients[k] = coefficients[k], rounded(coefficients[k], bits)
        if later := range(k + 1, n):
            # The least-squares stand-in for x^k among the higher powers.
            gram = [[moments[i + j] for j in later] for i in later]
            for i, share in zip(later, solve(gram, [moments[i + k] for i in later]), strict=True):
                coefficients[i] += (exact - coefficients[k]) * share
    return [float(c) for c in coefficients], max(map(abs, errors(coefficients)))


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def parts(value: Real, bits: int, count: int) -> list[float]:
    """Floats of falling size whose sum is the value."""
    found: list[float] = []
    for _ in range(count):
        found.append(float(rounded(value - mp.fsum(found), bits)))
    return found


def entry(precision: str, values: list[float], note: str = "") -> Iterator[str]:
    yield f"    Type.{precision}: ({note}"
    yield from (f"        {value!r}," for value in values)
    yield "    ),"


def module_lines() -> Iterator[str]:
    yield '"""Written by tools/derive_coefficients.py; do not edit. Constant terms come first."""'
    yield "\nfrom xla_py.kernel.expr import Type\n"
    yield "Numbers = dict[Type, tuple[float, ...]]"
    both = zip(*map(fits, PRECISIONS), strict=True)
    tables = [dict(zip(PRECISIONS, variants, strict=True)) for variants in both]
    for table in tables + [{"F64": fit} for fit in reflection_fits()]:
        yield f"\n{table['F64'].name}: Numbers = {{"
        for precision, fit in table.items():
            coefficients, error = derive(fit, PRECISIONS[precision])
            yield f"    # {fit.meaning}"
            yield from entry(precision, coefficients, f"  # Error 2^{float(mp.log(error, 2)):.1f}")
        yield "}"
    yield "\n# Each of these is the sum of its parts."
    for name, value, count in (
        ("LN2", mp.log(2), 2),
        ("LOG2_E", 1 / mp.log(2), 2),
        ("PI", mp.pi, 3),
        ("DIGAMMA_ZERO", digamma_zero(), 2),
        ("STIRLING_OFFSET", (mp.log(2 * mp.pi) - 1) / 2, 2),
        ("TWELFTH", mp.mpf(1) / 12, 2),
    ):
        yield f"{name}: Numbers = {{"
        for precision, bits in PRECISIONS.items():
            yield from entry(precision, parts(value, bits, count))
        yield "}"
    with mp.workprec(2 * INVERSE_PI_BITS):
        digits = f"{int(mp.ldexp(1 / mp.pi, INVERSE_PI_BITS)):x}"
    yield f"\nINVERSE_PI_BITS = {INVERSE_PI_BITS}"
    yield "INVERSE_PI = int(  # 2^INVERSE_PI_BITS / pi"
    lines = [f'    "{digits[i : i + 80]}"' for i in range(0, len(digits), 80)]
    yield "\n".join(lines) + ",\n    16,\n)"


if __name__ == "__main__":
    with mp.workdps(DIGITS):
        print("\n".join(module_lines()))
