"""JAX's calls that ask the partitioner where arrays lie."""

import pytest
from new_process import run

pytest.importorskip("jax")

PRELUDE = """
import jax, numpy as np
mesh = jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
x = jax.device_put(np.arange(4), jax.NamedSharding(mesh, jax.P("x")))
seen = []
def show(function):
    with jax.set_mesh(mesh):
        jax.block_until_ready(jax.jit(function)(x))
    jax.effects_barrier()
    print(str(sorted(seen)).replace(" ", ""))
"""


def shown(call):
    source = f"{PRELUDE}show(lambda x: {call})"
    return run(source, JAX_PLATFORMS="xla_py,cpu", JAX_NUM_CPU_DEVICES="2")


@pytest.mark.parametrize(("partitioned", "seen"), [(True, "[[0,2],[4,6]]"), (False, "[[0,2,4,6]]")])
def test_a_callback_sees_each_shard_or_the_whole(partitioned, seen):
    call = f"jax.debug.callback(lambda y: seen.append(y.tolist()), 2 * x, {partitioned=})"
    assert shown(call) == [seen]


def test_inspection_reports_the_propagated_sharding():
    report = "lambda sharding: seen.append(sharding.shard_shape((4,)))"
    assert shown(f"jax.debug.inspect_array_sharding(2 * x, callback={report})") == ["[(2,)]"]


def test_an_ordered_callback_with_a_result():
    call = "io_callback(lambda y: seen.append(y.tolist()) or y, jax.typeof(x), x, ordered=True)"
    source = f"from jax.experimental import io_callback{PRELUDE}show(lambda x: {call})"
    assert run(source, JAX_PLATFORMS="xla_py,cpu", JAX_NUM_CPU_DEVICES="2") == ["[[0,1,2,3]]"]
