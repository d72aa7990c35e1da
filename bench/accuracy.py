"""Measures the largest error of each math function, in units of the last place (ulp).

    python bench/accuracy.py [--samples N] [--exhaustive] [FUNCTION ...]

Prints a Markdown table, with XLA:CPU beside xla_py if jax is installed, and exits with 1 if xla_py
exceeds 2 ulp in f32 or 4 in f64. The references are NumPy and SciPy in f64 for f32, and mpmath for
f64.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

import xla_py
from xla_py.hlo.reference import arithmetic
from xla_py.hlo.types import Array, ElementType

BOUNDS = {ElementType.F32: 2.0, ElementType.F64: 4.0}
CHUNK = 1 << 20
F64_SAMPLE_RATIO = 256
"""mpmath is slow, so f64 gets this many times fewer samples."""


class Function(NamedTuple):
    jax_name: str
    numpy: Callable[..., Any]
    mpmath: Callable[..., Any]
    arity: int = 1
    is_reflected: bool = False
    """Whether in f64, for a negative argument, an ulp is taken to be at least that of 1."""


FUNCTIONS = {
    "exponential": Function("exp", np.exp, mp.exp),
    "exponential-minus-one": Function("expm1", np.expm1, mp.expm1),
    "exp2": Function("exp2", np.exp2, lambda x: 2**x),
    "log": Function("log", np.log, mp.log),
    "log-plus-one": Function("log1p", np.log1p, mp.log1p),
    "log2": Function("log2", np.log2, lambda x: mp.log(x, 2)),
    "logistic": Function("logistic", special.expit, mp.sigmoid),
    "tanh": Function("tanh", np.tanh, mp.tanh),
    "erf": Function("erf", special.erf, mp.erf),
    "rsqrt": Function("rsqrt", lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "cbrt": Function("cbrt", np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "power": Function("pow", np.power, mp.power, arity=2),
    "sine": Function("sin", np.sin, mp.sin),
    "cosine": Function("cos", np.cos, mp.cos),
    "tan": Function("tan", np.tan, mp.tan),
    "asin": Function("asin", np.arcsin, mp.asin),
    "acos": Function("acos", np.arccos, mp.acos),
    "atan2": Function("atan2", np.arctan2, mp.atan2, arity=2),
    "sinh": Function("sinh", np.sinh, mp.sinh),
    "cosh": Function("cosh", np.cosh, mp.cosh),
    "asinh": Function("asinh", np.arcsinh, mp.asinh),
    "acosh": Function("acosh", np.arccosh, mp.acosh),
    "atanh": Function("atanh", np.arctanh, mp.atanh),
    "lgamma": Function("lgamma", arithmetic.lgamma, lambda x: mp.loggamma(x).real, 1, True),
    "digamma": Function("digamma", special.digamma, mp.digamma, 1, True),
}


def sample(t: ElementType, count: int, rng: np.random.Generator) -> Array:
    """Equal shares of any bits, moderate sizes, [-2, 2], and the neighbourhood of 1."""
    share = count // 4
    signs = rng.choice([-1.0, 1.0], share)
    any_bits = rng.integers(0, 1 << t.bits, share, f"u{t.itemsize}").view(t.dtype)
    parts = [
        any_bits,
        signs * 2 ** rng.uniform(-10, 10, share),
        rng.uniform(-2, 2, share),
        signs + rng.normal(size=share) * 2 ** rng.uniform(-t.bits / 2, 0, share),
    ]
    return rng.permutation(np.concatenate([part.astype(t.dtype) for part in parts]))


def batches(name: str, t: ElementType, count: int, exhaustive: bool) -> Iterator[list[Array]]:
    if exhaustive and t is ElementType.F32 and FUNCTIONS[name].arity == 1:
        for start in range(0, 1 << 32, CHUNK):
            yield [np.arange(start, start + CHUNK).astype(np.uint32).view(np.float32)]
        return
    rng = np.random.default_rng(0)
    for _ in range(-(-count // CHUNK)):
        operands = [sample(t, min(count, CHUNK), rng) for _ in range(FUNCTIONS[name].arity)]
        if name == "power":  # Half of the exponents spread the results over the whole range.
            base, exponent = (operand[::2] for operand in operands)
            logarithm = rng.uniform(-1.2, 1, len(base)) * np.log(np.finfo(t.dtype).max)
            exponent[:] = logarithm / np.log(np.abs(base))
        yield operands


def reference(function: Function, operands: list[Array]) -> tuple[Array, Array]:
    """The rounded result, and how far the true one lies from it in ulp."""
    dtype, info = operands[0].dtype, np.finfo(operands[0].dtype)
    wide = function.numpy(*(operand.astype(np.float64) for operand in operands))
    nearest = wide.astype(dtype)
    if dtype == np.float32:
        return nearest, (wide - nearest) / last_place(nearest, info)
    offsets = np.zeros_like(nearest)
    # NumPy has the special cases, which mpmath lacks. Only `expit` flushes subnormal results.
    ordinary = np.isfinite([wide, *operands]).all(axis=0) & np.all(operands, axis=0)
    ordinary &= (wide != 0) | (np.abs(operands[0] + 730) < 30)
    with mp.workprec(100):
        for i in np.flatnonzero(ordinary):
            true = function.mpmath(*(mp.mpf(float(operand[i])) for operand in operands))
            nearest[i] = float(true)
            offsets[i] = (true - float(nearest[i])) / float(last_place(nearest[i], info))
    return nearest, offsets


def last_place(x: Array, info: Any) -> Array:
    exponent = np.frexp(np.maximum(np.abs(x), info.smallest_normal))[1]
    return np.asarray(np.ldexp(1.0, exponent - 1 - info.nmant))


def errors(function: Function, x: Array, actual: Array, nearest: Array, offsets: Array) -> Array:
    """In ulp; infinite where a NaN or an infinity is missing or unwanted."""
    info = np.finfo(actual.dtype)
    ulp = last_place(nearest, info)
    is_right = (actual == nearest) | (np.isnan(actual) & np.isnan(nearest))
    distance = np.abs((actual.astype(np.float64) - nearest) / ulp - offsets)
    if function.is_reflected and actual.dtype == np.float64:
        distance *= np.where(x < 0, np.minimum(ulp / info.eps, 1), 1)
    return np.where(np.isfinite(distance), distance, np.where(is_right, 0, np.inf))


def compile_function(name: str, t: ElementType, size: int) -> Callable[..., Any]:
    names = "xy"[: FUNCTIONS[name].arity]
    lines = [f"{x} = {t}[{size}] parameter({i})" for i, x in enumerate(names)]
    lines.append(f"ROOT r = {t}[{size}] {name}({', '.join(names)})")
    return xla_py.compile("HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}")


def xla_function(name: str) -> Callable[..., Any]:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax.jit(getattr(jax.numpy if name == "log2" else jax.lax, FUNCTIONS[name].jax_name))


def is_far_from_subnormal(arrays: list[Array]) -> Array:
    """XLA:CPU flushes subnormals by design, so it is judged only where there are none about."""
    return np.asarray(~(np.abs(arrays) < 4 * np.finfo(arrays[0].dtype).smallest_normal).any(axis=0))


def worst_errors(
    name: str, t: ElementType, count: int, exhaustive: bool = False, with_xla: bool = False
) -> list[float]:
    """Ours, and XLA's if asked for."""
    worst = [0.0] * (1 + with_xla)
    ours, theirs = None, xla_function(name) if with_xla else None
    with np.errstate(all="ignore"):
        for operands in batches(name, t, count, exhaustive):
            ours = ours or compile_function(name, t, len(operands[0]))
            nearest, offsets = reference(FUNCTIONS[name], operands)
            judge = partial(errors, FUNCTIONS[name], operands[0], nearest=nearest, offsets=offsets)
            worst[0] = max(worst[0], judge(ours(*operands)).max())
            if theirs:
                found = judge(np.asarray(theirs(*operands)))
                judged = is_far_from_subnormal([nearest, *operands])
                worst[1] = max(worst[1], found.max(initial=0, where=judged))
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help="an opcode; default: all")
    parser.add_argument("--samples", type=int, default=1 << 23, help="f32 inputs per function")
    parser.add_argument("--exhaustive", action="store_true", help="every f32, for unary functions")
    options = parser.parse_args()
    if unknown := set(options.functions) - FUNCTIONS.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(FUNCTIONS)}")

    with_xla = importlib.util.find_spec("jax") is not None
    columns = [f"{t} {who}" for t in BOUNDS for who in ("xla_py", "XLA")[: 1 + with_xla]]
    print(f"| Op | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    is_within_bounds = True
    for name in options.functions or FUNCTIONS:
        cells: list[str] = []
        for t, bound in BOUNDS.items():
            count = options.samples // (F64_SAMPLE_RATIO if t is ElementType.F64 else 1)
            worst = worst_errors(name, t, max(count, 4), options.exhaustive, with_xla)
            is_within_bounds &= worst[0] <= bound
            cells += (f"{error:.2f}" if error < 1000 else f"{error:.0e}" for error in worst)
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return 0 if is_within_bounds else 1


if __name__ == "__main__":
    sys.exit(main())
