"""JAX programs on four devices: each is a function and its arguments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax._src.lax import parallel
from jax.sharding import Mesh

X = np.arange(64, dtype=np.float32).reshape(8, 8) % 13 - 5
RING = [(i, (i + 1) % 4) for i in range(4)]


def programs(devices):
    line, square = Mesh(devices, "i"), Mesh(np.reshape(devices, (2, 2)), ("a", "b"))

    def on(mesh, *spec):
        return jax.NamedSharding(mesh, P(*spec))

    def mapped(function, mesh, ins, outs, **options):
        return jax.shard_map(function, mesh=mesh, in_specs=ins, out_specs=outs, **options)

    def each_collective(x):
        return (
            lax.psum(x, "i") + lax.axis_index("i"),
            lax.pmax(x, "i"),
            lax.all_gather(x, "i"),
            lax.psum_scatter(x, "i", tiled=True),
            lax.all_to_all(x, "i", 0, 0, tiled=True),
            lax.ppermute(x, "i", RING[:3]),
        )

    def each_started(x):
        started = (
            parallel.psum_start(x, "i"),
            parallel.all_gather_start(x, "i"),
            parallel.all_gather_start(x, "i", axis=1, tiled=True),
            parallel.psum_scatter_start(x, "i", scatter_dimension=1, tiled=True),
            parallel.all_to_all_start(x, "i", 1, 0, tiled=True),
            parallel.all_to_all_start(x.reshape(4, 2, 2), "i", 0, 2, tiled=True),
            parallel.ppermute_start(x, "i", RING[:3]),
        )
        return [future.done() for future in started]

    def loss(w, x):
        return lax.pmean(jnp.tanh(x @ w / 50).sum(), "i")

    def nested(x):
        inner = jax.shard_map(
            lambda y: y * lax.psum(y, "b"),
            in_specs=P(None, "b"),
            out_specs=P(None, "b"),
            axis_names={"b"},
        )
        return inner(x) + lax.psum(x, "a") + lax.axis_index("a")

    double = mapped(lambda x: 2 * x, line, P("i"), P("i"))
    scale = mapped(lambda w, x: w * x[0, 0], line, (P(), P("i")), P("i"))
    rotate = mapped(lambda x: lax.ppermute(x, "i", RING) + x, line, P("i"), P("i"))
    product = mapped(lambda x, y: lax.psum(x @ y, "b"), square, (P("a", "b"), P("b")), P("a"))
    turned = mapped(lambda x: x + lax.axis_index("a"), square, P(("b", "a")), P(None, ("a", "b")))
    ids = mapped(lambda: lax.axis_index("b")[None], square, (), P("b"))
    outer = mapped(nested, square, P("a"), P("a"), axis_names={"a"})
    started = {"started": (jax.jit(mapped(each_started, line, P("i"), P("i"))), X)}
    return {
        **(started if hasattr(lax, "psum_scatter_start") else {}),
        "gamma": (jax.jit(lambda x: lax.lgamma(x * x + 1)), jax.device_put(X, on(line, "i"))),
        "pmap": (jax.pmap(each_collective, "i", devices=devices), X.reshape(4, 16)),
        "gradient": (jax.jit(jax.grad(mapped(loss, line, (P(), P("i")), P()))), X, X),
        "mean-of-result": (jax.jit(lambda x: (double(x).mean(), double(x) + x)), X),
        "sharded-then-replicated": (jax.jit(lambda x: scale(double(x), x)), X),
        "in-a-loop": (jax.jit(lambda x: lax.fori_loop(0, 5, lambda _, y: rotate(y), x)), X),
        "two-axes": (jax.jit(product), X, X),
        "axes-out-of-order": (jax.jit(turned), X),
        "no-arguments": (jax.jit(ids),),
        "nested": (jax.jit(outer), X),
        "left-to-the-compiler": (
            jax.jit(lambda x, y: jnp.sort(x @ y) + x, out_shardings=on(square, None, "a")),
            jax.device_put(X, on(square, "b")),
            jax.device_put(X, on(square, "a", "b")),
        ),
    }
