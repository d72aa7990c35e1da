"""Everyday operations, for `cliffs.py` to combine.

Each takes a matrix, and a source of further arguments. `kinds` are the types that it suits: floats,
integers and complex numbers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, nn
from jax.scipy import linalg, ndimage, signal, special, stats


class Operation(NamedTuple):
    function: object
    kinds: str = "f"
    has_gradient: bool = True


def rows(x):
    return x.shape[0]


def columns(x):
    return x.shape[1]


def matrices(x, more):
    """The elements as a batch of well-conditioned symmetric matrices."""
    side = min(more.choice([2, 3, 4, 6, 10, 20, 64, 150]), max(1, int(x.size**0.5)))
    count = max(1, x.size // side**2 // 4)
    a = x.ravel()[: count * side**2].reshape(count, side, side)
    a = jnp.tanh(a.astype(jnp.promote_types(x.dtype, "float32")))
    return a + a.mT + jnp.diag(2 * side + jnp.arange(side, dtype=a.dtype))


def solving(solve):
    def function(x, more):
        a = matrices(x, more)
        return solve(a, more.normal(*a.shape[:-1], more.choice([1, 3])).astype(a.dtype))

    return function


def convolve(x, more):
    taps, stride = more.choice([3, 5]), more.choice([1, 2])
    kernel = more.normal(taps, columns(x), more.choice([1, 8, 50])).astype(x.dtype)
    layout = "NWC", "WIO", "NWC"
    return lax.conv_general_dilated(x[None], kernel, (stride,), "SAME", dimension_numbers=layout)


def pool(x, more):
    size, stride = more.choice([(2, 2), (3, 1), (3, 2)])
    init, combine = more.choice([(-jnp.inf, lax.max), (0.0, lax.add)])
    return lax.reduce_window(x, init, combine, (size, size), (stride, stride), "SAME")


def attend(x, more):
    x = x[:256, :64]
    return nn.softmax(x @ x.T / columns(x)) @ more.like(x)


def along(function, kinds="f", has_gradient=True):
    return Operation(lambda x, more: function(x, axis=more.choice([0, 1])), kinds, has_gradient)


def each(function, kinds="f"):
    return Operation(lambda x, _: function(x), kinds)


def positive(function):
    return each(lambda x: function(abs(x) + 0.5))


def of_matrices(function, has_gradient=True):
    return Operation(lambda x, more: function(matrices(x, more)), "f", has_gradient)


OPERATIONS = {
    "multiply-add": Operation(lambda x, more: x * more.like(x) + x, "fic"),
    "divide": Operation(lambda x, more: x / (abs(more.like(x)) + 1), "fic"),
    "floor_divide": Operation(lambda x, more: x // (abs(more.like(x)) + 1), "i"),
    "where": Operation(lambda x, more: jnp.where(more.like(x) > 0, x, 0), "fi"),
    "outer difference": Operation(lambda x, _: abs(x[:, :1] - x[:300, 0]), "fic"),
    "clip": each(lambda x: jnp.clip(x, 0, 1), "fi"),
    "exp": each(jnp.exp, "fc"),
    "sin": each(jnp.sin, "fc"),
    "abs": each(jnp.abs, "fic"),
    "arctan2": Operation(lambda x, more: jnp.arctan2(x, more.like(x))),
    "logaddexp": Operation(lambda x, more: jnp.logaddexp(x, more.like(x))),
    "power": Operation(lambda x, more: (abs(x) + 1) ** more.like(x)),
    "remainder": each(lambda x: x % 3, "fi"),
    **{f.__name__: each(f) for f in (nn.gelu, nn.softplus, nn.elu, nn.sigmoid, jnp.tanh)},
    **{f.__name__: each(f) for f in (special.erf, special.erfc, special.ndtr, special.i0e)},
    **{f.__name__: positive(f) for f in (jnp.log, jnp.sqrt, special.gammaln, special.digamma)},
    "norm.logpdf": Operation(lambda x, more: stats.norm.logpdf(x, more.like(x), 2.0)),
    **{f.__name__: along(f, "fic") for f in (jnp.sum, jnp.mean, jnp.cumsum, jnp.diff, jnp.flip)},
    **{f.__name__: along(f, "fi") for f in (jnp.max, jnp.var, jnp.sort, jnp.median, lax.cummax)},
    **{f.__name__: along(f, "fi", False) for f in (jnp.argmax, jnp.argsort, jnp.count_nonzero)},
    **{f.__name__: along(f) for f in (nn.softmax, nn.log_softmax, nn.standardize, nn.logsumexp)},
    "norm": along(jnp.linalg.norm, "fc"),
    "total": each(jnp.sum, "fic"),
    "top_k": Operation(lambda x, _: lax.top_k(x, min(5, columns(x)))[0], "fi"),
    "transpose": each(lambda x: x.T + 1, "fic"),
    "roll": along(lambda x, axis: jnp.roll(x, 3, axis), "fic"),
    "repeat": along(lambda x, axis: jnp.repeat(x, 3, axis), "fic"),
    "concatenate": along(lambda x, axis: jnp.concatenate([x, 2 * x], axis), "fic"),
    "stack": Operation(lambda x, more: jnp.stack([x, more.like(x)], more.choice([0, -1])), "fic"),
    "pad": Operation(
        lambda x, more: jnp.pad(x, 2, more.choice(["constant", "edge", "wrap"])), "fi"
    ),
    "strided slice": each(lambda x: x[::2, ::3], "fic"),
    "tril": each(jnp.tril, "fic"),
    "gradient": Operation(lambda x, _: jnp.gradient(x.ravel())),
    "take rows": Operation(lambda x, more: x[more.below(rows(x), rows(x))], "fic"),
    "take columns": Operation(lambda x, more: x[:, more.below(columns(x), columns(x))], "fic"),
    "take_along_axis": Operation(
        lambda x, more: jnp.take_along_axis(x, more.below(columns(x), rows(x), 2), 1), "fic"
    ),
    "set rows": Operation(lambda x, more: x.at[more.below(rows(x), 5)].set(1), "fic"),
    "segment_sum": Operation(
        lambda x, more: jax.ops.segment_sum(x, more.below(20, rows(x)), 20), "fic"
    ),
    "segment_max": Operation(
        lambda x, more: jax.ops.segment_max(x, more.below(2, rows(x)), 2), "fi", False
    ),
    "one_hot": Operation(
        lambda x, more: x * nn.one_hot(more.below(columns(x), rows(x)), columns(x))
    ),
    "searchsorted": Operation(
        lambda x, _: jnp.searchsorted(jnp.linspace(-3, 3, 200), x), "f", False
    ),
    "interp": Operation(lambda x, more: jnp.interp(x, jnp.linspace(-3, 3, 50), more.normal(50))),
    "histogram": Operation(lambda x, _: jnp.histogram(x, 32, (-3, 3))[0], "f", False),
    "nonzero": Operation(lambda x, _: jnp.nonzero(x.ravel() > 1, size=100)[0], "fi", False),
    "map_coordinates": Operation(
        lambda x, more: ndimage.map_coordinates(x, list(abs(more.normal(2, x.size)) * 3), 1)
    ),
    "matmul": Operation(
        lambda x, more: x @ more.normal(columns(x), more.choice([2, 10, 100])).astype(x.dtype),
        "fic",
    ),
    "matvec": Operation(lambda x, more: x @ more.normal(columns(x)).astype(x.dtype), "fic"),
    "vecmat": Operation(lambda x, more: more.normal(rows(x)).astype(x.dtype) @ x, "fic"),
    "gram": each(lambda x: x[:, :200].T @ x[:, :200], "fc"),
    "vdot": Operation(lambda x, more: jnp.vdot(x, more.like(x)), "fic"),
    "attention": Operation(attend),
    "convolution": Operation(convolve),
    "pooling": Operation(pool),
    "convolve": Operation(lambda x, more: jnp.convolve(x.ravel(), more.normal(15), "same")),
    "convolve2d": Operation(
        lambda x, more: signal.convolve2d(x, more.normal(min(3, rows(x)), min(3, columns(x))))
    ),
    "resize": each(lambda x: jax.image.resize(x[:300, :300], (100, 100), "linear")),
    "fft": along(jnp.fft.fft, "fc"),
    "rfft": Operation(lambda x, _: jnp.fft.rfft(x.astype(jnp.promote_types(x.dtype, "float32")))),
    "batched matmul": of_matrices(lambda a: a @ a @ a),
    **{f.__name__: of_matrices(f) for f in (jnp.linalg.cholesky, jnp.linalg.inv)},
    "slogdet": of_matrices(lambda a: jnp.linalg.slogdet(a)[1]),
    "eigvalsh": of_matrices(jnp.linalg.eigvalsh),
    "qr": of_matrices(lambda a: jnp.linalg.qr(a)[1]),
    "svd": of_matrices(lambda a: jnp.linalg.svd(a, compute_uv=False)),
    "solve": Operation(solving(jnp.linalg.solve)),
    "solve_triangular": Operation(solving(linalg.solve_triangular)),
    "normal": Operation(
        lambda x, more: x + jax.random.normal(jax.random.key(more.below(9)), x.shape, x.dtype)
    ),
    "recurrence": each(lambda x: lax.scan(lambda s, row: (s / 2 + row,) * 2, x[0], x)[1], "fc"),
    "associative_scan": along(
        lambda x, axis: lax.associative_scan(jnp.maximum, x, axis=axis), "fi"
    ),
}
