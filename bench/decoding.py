"""Times a few rows through 200 MB of matrices in each format, as a share of memory's speed.

    JAX_PLATFORMS=xla_py,cpu python bench/decoding.py [--rows 4]

Memory's speed is that of a plain sum of 400 MB, which takes turns with the products: on a shared
host it changes from second to second. With `JAX_PLATFORMS=cpu`, XLA runs both.
"""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

WIDTH, HIDDEN, WEIGHT_BYTES, ROUNDS = 1536, 4096, 200_000_000, 15
rng = np.random.default_rng(0)


def codes(*dims, dtype=np.uint8):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, dims, dtype)


def floats(*dims, dtype=np.float32):
    return rng.uniform(1e-3, 2e-3, dims).astype(dtype)


def halves(packed, axis):
    return jnp.concatenate([packed & 15, packed >> 4], axis)


def eighths(words):
    return words[:, None] >> 4 * np.arange(8, dtype=np.uint32)[:, None] & 15


def wide(array):
    return array.astype(np.float32)


def times(x, groups):
    return x @ groups.reshape(x.shape[1], -1)


def times_transposed(x, groups):
    return x @ groups.reshape(-1, x.shape[1]).T


# For each: the arrays of a matrix with i inputs and o outputs, and its product.
FORMATS = {
    "f32": (lambda i, o: [floats(i, o)], jnp.matmul),
    "bf16": (lambda i, o: [floats(i, o, dtype=jnp.bfloat16)], lambda x, w: x @ wide(w)),
    "bf16, outputs first": (
        lambda i, o: [floats(o, i, dtype=jnp.bfloat16)],
        lambda x, w: x @ wide(w).T,
    ),
    "int8": (
        lambda i, o: [codes(i, o, dtype=np.int8), floats(o)],
        lambda x, w, scales: x @ wide(w) * scales,
    ),
    "int8 in groups of 32, outputs first": (
        lambda i, o: [codes(o, i // 32, 32, dtype=np.int8), floats(o, i // 32, 1)],
        lambda x, w, scales: times_transposed(x, wide(w) * scales),
    ),
    "int4 in groups of 32": (
        lambda i, o: [codes(i // 32, 16, o), floats(i // 32, 1, o)],
        lambda x, w, scales: times(x, (wide(halves(w, 1)) - 8) * scales),
    ),
    "int4 in groups of 32, outputs first": (
        lambda i, o: [codes(o, i // 32, 16), floats(o, i // 32, 1)],
        lambda x, w, scales: times_transposed(x, (wide(halves(w, 2)) - 8) * scales),
    ),
    "int4 with zero points, as in GPTQ": (
        lambda i, o: [codes(i // 8, o, dtype=np.uint32), *floats(2, i // 128, 1, o)],
        lambda x, w, scales, zeros: times(
            x, (wide(eighths(w)).reshape(len(scales), 128, -1) - zeros) * scales
        ),
    ),
    "4-bit codes, as in NF4, outputs first": (
        lambda i, o: [codes(o, i // 64, 32), floats(o, i // 64, 1), floats(16)],
        lambda x, w, scales, table: times_transposed(x, table[halves(w, 2)] * scales),
    ),
}


def bytes_per_second(function, *arguments):
    function(*arguments).block_until_ready()
    start = time.perf_counter()
    for _ in range(3):
        function(*arguments).block_until_ready()
    seconds = (time.perf_counter() - start) / 3
    return sum(array.nbytes for array in jax.tree.leaves(arguments)) / seconds


def measure(arrays, product, rows):
    """The median speed, and the median share of memory's."""

    @jax.jit
    def network(x, layers):
        for up, down in layers:
            x = jnp.tanh(product(jax.nn.relu(product(x, *up)), *down)) + 1
        return x

    layer = arrays(WIDTH, HIDDEN), arrays(HIDDEN, WIDTH)
    count = WEIGHT_BYTES // sum(array.nbytes for array in jax.tree.leaves(layer))
    layers = [jax.tree.map(jnp.copy, layer) for _ in range(count)]
    x, plain, plain_sum = jnp.ones((rows, WIDTH)), jnp.ones(100_000_000), jax.jit(jnp.sum)
    rounds = [
        (bytes_per_second(network, x, layers), bytes_per_second(plain_sum, plain))
        for _ in range(ROUNDS)
    ]
    return statistics.median(a for a, _ in rounds), statistics.median(a / b for a, b in rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1)
    rows = parser.parse_args().rows
    for name, (arrays, product) in FORMATS.items():
        speed, share = measure(arrays, product, rows)
        print(f"{name:40}{speed / 1e9:5.0f} GB/s{share:6.0%}", flush=True)
