"""Times compiles through the plugin and on XLA:CPU, each side in processes of its own.

    python bench/first_result.py                # every table
    python bench/first_result.py cold growing

A time runs from the lowered program to its first result, less the time of a later call. The growing
programs are only compiled: thirty nested loops would never end.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise

SIDES = {"ours": "xla_py,cpu", "XLA": "cpu"}
TABLES = {
    "cold": "Caches empty",
    "edited": "After one layer of a model is edited",
    "again": "A second process, with XLA's persistent cache on",
    "growing": "Programs that are large in one way, at a tenth of their size and whole",
    "eager": "Op by op: a first process, and a second",
}
FEATURES = (128, 256, 192, 320, 224, 160, 288, 96)


def training_step(edited=None):
    """Of a network whose layers all differ. The edit gives one of them another activation."""
    import jax
    from programs import normal

    def loss(layers, x):
        for i, (w, bias) in enumerate(layers):
            x = (jax.nn.silu if i == edited else jax.nn.gelu)(jax.nn.standardize(x @ w + bias))
        return (x**2).mean()

    def step(layers, x):
        return jax.tree.map(lambda p, g: p - 0.01 * g, layers, jax.grad(loss)(layers, x))

    layers = [(normal(a, b), normal(b)) for a, b in pairwise(FEATURES)]
    return step, (layers, normal(64, FEATURES[0]))


def first_result_seconds(function, arguments, runs=True):
    import jax

    arguments = jax.device_put(arguments)
    lowered, start = jax.jit(function).lower(*arguments), time.perf_counter()
    executable = lowered.compile()
    compiled = time.perf_counter()
    if not runs:
        return compiled - start
    jax.block_until_ready(executable(*arguments))
    first = time.perf_counter()
    jax.block_until_ready(executable(*arguments))
    put_off = (first - compiled) - (time.perf_counter() - first)
    return compiled - start + max(0, put_off)


def measure(table):
    """In a child process: the seconds of each row."""
    import growing
    import jax
    import programs
    from test_eager_jax import PROGRAMS as EAGER

    first_result_seconds(lambda x: x * x + x, [programs.normal(8)])
    if table == "edited":
        first_result_seconds(*training_step())
        return {f"layer {i}": first_result_seconds(*training_step(i)) for i in (0, 3, 6)}
    if table == "growing":
        return {
            f"{name} {size}": first_result_seconds(*build(size), runs=False)
            for name, (build, large) in growing.PROGRAMS.items()
            for size in (max(2, large // 10), large)
        }
    if table == "eager":
        start = time.perf_counter()
        for program in EAGER.values():
            program(jax.numpy.asarray(programs.normal(4, 8))).block_until_ready()
        return {"five programs": time.perf_counter() - start}
    cases = {name: build(jax, jax.numpy) for name, build in programs.PROGRAMS.items()}
    cases["training step"] = training_step()
    return {name: first_result_seconds(*case) for name, case in cases.items()}


def rows_of(table, side):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"JAX_PLATFORMS": SIDES[side], "XLA_PY_CACHE_DIR": cache}
        if side == "XLA" and table in ("again", "eager"):
            settings["JAX_COMPILATION_CACHE_DIR"] = cache
            settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

        def run():
            command = [sys.executable, __file__, "--child", table]
            return json.loads(subprocess.check_output(command, env=os.environ | settings))

        rows = run()
        if table == "eager":
            return {"first": rows["five programs"], "second": run()["five programs"]}
        return run() if table == "again" else rows


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.tables) - TABLES.keys():
        parser.error(f"there is no table {min(unknown)}")
    if options.child:
        return print(json.dumps(measure(options.child)))
    for table in options.tables or TABLES:
        ours, theirs = (rows_of(table, side) for side in SIDES)
        print(f"\n{TABLES[table]}\n{'':36}{'XLA':>11}{'ours':>11}{'ratio':>8}")
        ratios = {name: ours[name] / theirs[name] for name in ours}
        for name, ratio in ratios.items():
            print(f"{name:36}{theirs[name] * 1e3:8.0f} ms{ours[name] * 1e3:8.0f} ms{ratio:8.2f}")
        print(f"{'geometric mean':58}{statistics.geometric_mean(ratios.values()):8.2f}", flush=True)


if __name__ == "__main__":
    main()
