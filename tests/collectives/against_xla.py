"""Compares with XLA on four host devices, which JAX must be told of before it starts.

`test_against_xla.py` runs this with pytest in a process of its own.
"""

import jax
import numpy as np
import pytest
from collective_cases import CASES, arguments, assert_same
from jax.experimental import io_callback
from jax.extend.backend import get_backend, get_compile_options
from jaxlib import _hlo, _jax
from sharded_programs import programs

import xla_py
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.sharding import Manual
from xla_py.jax.conversion import module_of_lowered

jax.config.update("jax_enable_x64", True)
OURS = jax.devices("xla_py")
PROGRAMS, UNDER_PLUGIN = programs(jax.devices("cpu")), programs(OURS)

# XLA:CPU lacks collectives with a root and these combiners, and the way to it drops `device_ids`.
BEYOND_XLA = ("broadcast", "rooted", "and-s32", "xor", "subtract")
BEYOND_XLA += ("groups-mesh-listed", "groups-mesh-iota")


def run_on_xla(text, given):
    module, devices = xla_py.parse_hlo(text), jax.devices()
    grid = Grid.of(module)
    if grid.partitions > 1:  # XLA's partitioner cannot be turned off, but leaves these alone.
        for node in module.entry:
            node.sharding = Manual()
    proto = _hlo.hlo_module_from_text(str(module)).as_serialized_hlo_module_proto()
    options = get_compile_options(*grid, np.arange(4).reshape(grid))
    options.executable_build_options.use_spmd_partitioning = grid.partitions > 1
    stablehlo = _jax.mlir.hlo_to_stablehlo(proto)
    exe = get_backend().compile_and_load(stablehlo, _jax.DeviceList(tuple(devices)), options)
    unchecked = jax.NamedSharding(jax.sharding.Mesh(devices, "d"), jax.P())
    shards = [jax.device_put(x, device) for (x,), device in zip(given, devices, strict=True)]
    x = jax.make_array_from_single_device_arrays(shards[0].shape, unchecked, shards)
    results = exe.execute_sharded([x]).disassemble_into_single_device_arrays()
    return [[np.asarray(result[device]) for result in results] for device in range(4)]


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(BEYOND_XLA)])
def test_collective(name):
    text, given = CASES[name], arguments(CASES[name])
    results = xla_py.compile_replicated(text, "interpreter").run(given)
    assert_same([jax.tree.leaves(result) for result in results], run_on_xla(text, given))


def assert_close(got, wanted):
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_sharded_program(name):
    function, *given = PROGRAMS[name]
    wanted = function(*given)
    module = module_of_lowered(function.lower(*given).compiler_ir())
    exe = xla_py.compile_replicated(module, "interpreter", partitions=4, whole=True)
    assert_close(exe(*map(np.asarray, given)), wanted)

    function, *given = UNDER_PLUGIN[name]
    got = function(*given)
    assert all(x.devices() == set(OURS) for x in jax.tree.leaves(got))
    assert_close(got, wanted)


def test_a_callback_outside_shard_map_runs_once():
    x = jax.device_put(np.arange(8.0), jax.NamedSharding(jax.sharding.Mesh(OURS, "d"), jax.P("d")))
    seen = []

    def reverse(whole):
        seen.append(whole)
        return np.asarray(whole)[::-1]

    y = jax.jit(lambda x: io_callback(reverse, jax.ShapeDtypeStruct((8,), x.dtype), x) + x)(x)
    assert_close((y, seen), (np.full(8, 7.0), [np.arange(8.0)]))
