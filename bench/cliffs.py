"""Looks for programs on which xla_py is slower than XLA, or grows faster than its work.

    python bench/cliffs.py --cases 2000 --seed 7
    python bench/cliffs.py --case 7:153 --dump slow.hlo    # one case again

A case is one or two operations, perhaps under `grad`, `vmap` or `scan`, on a random type and an
awkward shape. It runs through the plugin and on XLA:CPU, in turn.
"""

import argparse
import math
import os
import random
import statistics
import time
from pathlib import Path

os.environ |= {"JAX_PLATFORMS": "cpu,xla_py", "XLA_PY_CACHE": "0"}

import jax
import jax.numpy as jnp
import numpy as np
from operations import OPERATIONS

TYPES = {
    "f": ["float32"] * 6 + ["float64"] * 3 + ["bfloat16", "float16"],
    "i": ["int32"] * 3 + ["int64", "int8", "uint8"],
    "c": ["complex64"] * 2 + ["complex128"],
}
SIDES = (2, 3, 5, 7, 10, 16, 17, 31, 64, 100, 129, 500, 1000)
SLOW = 0.8
"""Below this ratio, a case counts as a cliff."""

GROWTH = 3
"""A case is flagged if tenfold work takes this much more than ten times as long."""


class Arguments:
    """Further arguments of a case: drawn while its shapes are traced, and then handed in again."""

    def __init__(self, seed, given=None):
        self._choices, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self._given, self.drawn = given and iter(given), []

    def choice(self, options):
        return self._choices.choice(options)

    def _next(self, draw):
        if self._given:
            return next(self._given)
        self.drawn.append(draw())
        return jnp.asarray(self.drawn[-1])

    def normal(self, *dims, dtype="float32"):
        return self._next(lambda: numbers(self._numbers, dims, dtype))

    def like(self, x):
        return self.normal(*x.shape, dtype=x.dtype)

    def below(self, limit, *dims):
        return self._next(lambda: self._numbers.integers(0, limit, dims, np.int32))


def numbers(rng, dims, dtype):
    values = rng.standard_normal(dims)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * rng.standard_normal(dims)
    return np.asarray(abs(values) * 9 if jnp.issubdtype(dtype, jnp.integer) else values).astype(
        dtype
    )


class Case:
    def __init__(self, seed, number):
        rng, self.seed = random.Random(f"{seed}:{number}"), seed * 1_000_000 + number
        self.names = rng.choices(list(OPERATIONS), k=rng.choice([1, 2]))
        chosen = [OPERATIONS[name] for name in self.names]
        kinds = [kind for kind in "fffffic" if all(kind in op.kinds for op in chosen)]
        kind = rng.choice(kinds or chosen[0].kinds)
        self.dtype = rng.choice(TYPES[kind])
        has_gradient = kind == "f" and all(op.has_gradient for op in chosen)
        self.transform = rng.choice(["", "", "vmap", "scan", *["grad"] * 2 * has_gradient])
        self.batch = rng.choice([3, 8, 50]) if self.transform in ("vmap", "scan") else 1
        side, size = rng.choice(SIDES), 10 ** rng.uniform(3, 5.5)
        self.dims = [side, max(2, int(size / side / self.batch))][:: rng.choice([1, -1, -1])]
        self.label = f"{seed}:{number}"

    def __str__(self):
        shape = f"{self.dtype}{[self.batch] * (self.batch > 1) + self.dims}"
        return f"{self.label} {self.transform} {', '.join(self.names)} {shape}".replace("  ", " ")

    def program(self, scale=1):
        """A function and its arguments."""
        dims = [size * (scale if size == max(self.dims) else 1) for size in self.dims]

        def chain(x, more):
            for name in self.names:
                x = OPERATIONS[name].function(x.reshape(-1, x.shape[-1] if x.ndim else 1), more)
            return x

        drawing = Arguments(self.seed)
        jax.eval_shape(lambda x: chain(x, drawing), jax.ShapeDtypeStruct(dims, self.dtype))

        def function(x, given):
            def once(x):
                return chain(x, Arguments(self.seed, given))

            return {
                "": once,
                "grad": jax.grad(lambda x: (abs(once(x)) ** 2).sum()),
                "vmap": jax.vmap(once),
                "scan": lambda x: jax.lax.map(once, x),
            }[self.transform](x)

        batch = [self.batch] * (self.batch > 1)
        x = numbers(np.random.default_rng([self.seed, 1]), batch + dims, self.dtype)
        return function, (x, drawing.drawn)


def compiled(function, arguments, platform):
    arguments = jax.device_put(arguments, jax.devices(platform)[0], may_alias=False)
    executable = jax.jit(function).lower(*arguments).compile()
    return lambda: executable(*arguments).block_until_ready()


def best_seconds(calls, budget=0.006):
    """Of each, in three turns. The best time is the one that other programs disturb least."""
    best = [math.inf] * len(calls)
    for _ in range(3):
        for i, call in enumerate(calls):
            end = time.perf_counter() + budget
            while (start := time.perf_counter()) < end or best[i] == math.inf:
                call()
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def disagreement(first, second):
    first, second = (np.asarray(x).astype(np.complex128) for x in (first, second))
    finite = np.isfinite(first) & np.isfinite(second)
    # Not `np.linalg.norm`: its BLAS threads would go on spinning while the two are timed.
    with np.errstate(all="ignore"):
        error, size = ((abs(x[finite]) ** 2).sum() for x in (first - second, first))
        return math.sqrt(error / (size + 1e-60))


def measure(case, grows):
    """The speed over XLA's, and what is remarkable; None if JAX itself refuses the case."""
    try:
        function, arguments = case.program()
        peer = compiled(function, arguments, "cpu")
    except (TypeError, ValueError, NotImplementedError, IndexError, ZeroDivisionError):
        return None
    ours = compiled(function, arguments, "xla_py")
    error = disagreement(peer(), ours())
    theirs, own = best_seconds([peer, ours])
    if theirs / own < SLOW:  # Make sure.
        theirs, own = map(min, (theirs, own), best_seconds([peer, ours], 0.03))
    remarks = [f"{own * 1e6:.0f} us against {theirs * 1e6:.0f}"] * (theirs / own < SLOW)
    remarks += [f"differs by {error:.1g}"] * bool(error > (0.1 if "16" in case.dtype else 1e-2))
    if grows and own < 2e-3:
        function, larger = case.program(10)
        work = max(10, sum(x.size for x in jax.tree.leaves(larger)) / arguments[0].size)
        calls = [compiled(function, larger, platform) for platform in ("cpu", "xla_py")]
        later_theirs, later = best_seconds(calls)
        if later > GROWTH * work * own and later > later_theirs:
            remarks.append(f"tenfold takes {later / own:.0f} times as long")
    return theirs / own, remarks


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", action="append", metavar="SEED:NUMBER", help="only these")
    parser.add_argument("--grow", type=int, default=4, metavar="N", help="grow every Nth case")
    parser.add_argument("--dump", type=Path, help="write the last case's HLO here")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    named = [map(int, label.split(":")) for label in options.case or ()]
    ratios = {}
    for i, label in enumerate(named or ((options.seed, n) for n in range(options.cases))):
        case = Case(*label)
        if measured := measure(case, options.grow and i % options.grow == 0):
            ratios[str(case)], remarks = measured
            if remarks or named:
                print(f"{measured[0]:6.2f}x  {case}: {'; '.join(remarks)}", flush=True)
        if i % 50 == 49:
            jax.clear_caches()
    if options.dump:
        function, arguments = case.program()
        options.dump.write_text(jax.jit(function).lower(*arguments).as_text("hlo"))
    worst, slow = min(ratios, key=ratios.get), sum(ratio < SLOW for ratio in ratios.values())
    print(f"{len(ratios)} cases, median {statistics.median(ratios.values()):.2f}x")
    print(f"below {SLOW}x: {slow / len(ratios):.1%}; worst {ratios[worst]:.2f}x, {worst}")


if __name__ == "__main__":
    main()
