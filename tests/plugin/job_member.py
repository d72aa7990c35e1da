"""One process of a job on loopback: `python job_member.py SCENARIO PORT COUNT PROCESS`.

It prints what the scenario returns, as JSON after "result: ".
"""

import functools
import json
import os
import signal
import socket
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import _jax

from xla_py.errors import UnsupportedError


def spread(value, mesh, *axes):
    sharding = NamedSharding(mesh, P(*axes))
    return jax.make_array_from_callback(value.shape, sharding, value.__getitem__, value.dtype)


def whole(array):
    return multihost_utils.process_allgather(array, tiled=True)


def training():
    from training import losses

    mesh = Mesh(jax.devices(), "data")
    curve = losses(place=lambda batch: [spread(x, mesh, "data") for x in batch])
    assert all(len(value.devices()) == jax.process_count() for value in curve)
    return list(map(float, curve))


def programs():
    assert {device.device_kind for device in jax.devices()} == {"xla_py cpu"}
    check_collectives(jax.devices())
    check_collectives(jax.devices()[::-2] + jax.devices()[-2::-2])
    check_groups_side_by_side()
    check_overlap()
    check_a_program_of_one_process()
    check_order_of_calls()
    return [[device.process_index for device in jax.devices()], jax.local_device_count()]


def check_collectives(devices):
    count, mesh = len(devices), Mesh(devices, "i")
    pairs = [(0, count - 1), (count - 1, 1), (1, 2), (2, 0)]

    def body(x, large):
        return (
            lax.psum(x, "i"),
            lax.pmin(x, "i"),
            lax.psum(large, "i"),
            lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
            lax.all_gather(x[0], "i")[None],
            lax.all_to_all(x, "i", 1, 1),
            lax.ppermute(x, "i", pairs),
            lax.ppermute(x, "i", [(i, (i + 3) % count) for i in range(count)]),
        )

    random = np.random.default_rng(0)
    x = random.integers(-99, 99, (count, count, 3), np.int32)
    # Subnormals, which XLA would flush; and too many for one move.
    large = random.integers(99, size=(count, 50_021), dtype=np.int32).view(np.float32)
    mapped = jax.jit(jax.shard_map(body, mesh=mesh, out_specs=P("i"), in_specs=P("i")))
    permuted = np.zeros_like(x)
    for source, target in pairs:
        permuted[target] = x[source]
    expected = [[x.sum(0)], [x.min(0)], [large.sum(0)], x.sum(0)[:, None], [x], x.swapaxes(0, 1)]
    expected += [permuted, np.roll(x, 3, 0)]
    results = mapped(spread(x, mesh, "i"), spread(large, mesh, "i"))
    for result, wanted in zip(results, expected, strict=True):
        for shard in result.addressable_shards:
            part = np.broadcast_to(wanted, result.shape)[shard.index]
            np.testing.assert_array_equal(shard.data, part)


def check_groups_side_by_side():
    mesh = Mesh(np.reshape(jax.devices(), (2, -1)), ("x", "y"))
    a, b = np.random.default_rng(1).normal(size=(2, 12, 12)).astype(np.float32)
    seen = []

    @jax.jit
    def f(a, b):
        answer = jax.pure_callback(lambda x: seen.append(x) or x + 1, a[0, 0], a[0, 0])
        return jnp.tanh(a @ b) @ a.T + answer

    result = f(spread(a, mesh, "x", "y"), spread(b, mesh, "y", "x"))
    np.testing.assert_allclose(whole(result), np.tanh(a @ b) @ a.T + a[0, 0] + 1, atol=1e-4)
    assert len(seen) == (jax.process_index() == 0)


def check_overlap():
    mesh = Mesh(jax.devices(), "i")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    def f(x):
        return lax.psum(x, "i"), lax.fori_loop(0, 254, lambda _, y: y[::-1] + 1, x + 1)

    x = spread(np.ones((256 * mesh.size, 256), np.float32), mesh, "i")
    assert "xla_py.await_collective" in f.lower(x).compile().as_text()
    assert [set(whole(result).flat) for result in f(x)] == [{mesh.size}, {256}]


def check_utilities():
    process = np.int32(jax.process_index())
    multihost_utils.sync_global_devices("utilities")
    assert multihost_utils.broadcast_one_to_all(process + 7) == 7
    assert list(multihost_utils.process_allgather(process)) == list(range(jax.process_count()))
    assert jnp.arange(4).sum().devices() == {jax.local_devices()[0]}


def check_a_program_of_one_process():
    doubled = 2 * spread(np.arange(4, dtype=np.int32), Mesh(jax.devices()[:2], "i"), "i")
    held = [shard.data.tolist() for shard in doubled.addressable_shards]
    assert held == ([[0, 2], [4, 6]] if jax.process_index() == 0 else [])


def check_order_of_calls():
    """A quick call must not overtake a slow one in one process alone."""
    mesh = Mesh(jax.devices(), "i")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P())
    def slow(x):
        return lax.psum(lax.fori_loop(0, 3_000_000 * x[0], lambda _, y: y * y % 7, x), "i")

    x, quick = spread(np.int32(np.arange(mesh.size) == 0), mesh, "i"), jax.jit(lambda x: sum(x + 2))
    for first, second in [(slow(x), quick(x)) for _ in range(6)]:
        assert (int(first[0]), int(second)) == (1, 2 * mesh.size + 1)


def mapped():
    check_utilities()
    total = jax.pmap(lambda x: lax.psum(x, "i"), "i")
    return total(np.full(jax.local_device_count(), jax.process_index() + 1)).tolist()


def fail_in_a_call(add_up):
    def refuse(x):
        raise ValueError("out of paper")

    add_up(refuse)


FAULTS = {
    "killed": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "stopped": lambda _: os.kill(os.getpid(), signal.SIGSTOP),
    "idle": lambda _: threading.Event().wait(),
    "exits": lambda _: sys.exit(),
    "fails": fail_in_a_call,
}


def faulty(fault):
    """The last process has the fault. The others give their errors from two more calls."""
    mesh, hooks = Mesh(jax.devices(), "i"), [np.asarray]
    x = spread(np.ones(mesh.size, np.float32), mesh, "i")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P(), check_vma=False)
    def total(x):
        return lax.psum(jax.pure_callback(lambda x: hooks[-1](x), x, x), "i")

    def add_up(hook=np.asarray):
        hooks.append(hook)
        return float(total(x)[0])

    total.lower(x).compile()
    jax._src.distributed.global_state.client.wait_at_barrier("compiled", 200_000)
    assert add_up() == mesh.size
    if jax.process_index() == mesh.size - 1:
        FAULTS[fault](add_up)
    return [error_of(add_up), error_of(add_up)]


def left_during_a_loop():
    """The collective fails on another thread, while the caller's is in an endless loop."""
    mesh = Mesh(jax.devices(), "i")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False)
    def f(x):
        return lax.psum(x, "i") + lax.while_loop(lambda y: y * y > 0, lambda y: -y, x[0])

    x = spread(np.zeros(1000 * mesh.size, np.float32), mesh, "i")
    ones = spread(np.ones(1000 * mesh.size, np.float32), mesh, "i")
    f(x).block_until_ready()
    return error_of(lambda: f(ones).block_until_ready()) if jax.process_index() == 0 else None


def error_of(call):
    with pytest.raises((RuntimeError, ValueError)) as caught:  # jaxlib's fast path has the second.
        call()
    return str(caught.value)


def moved():
    """Each array goes from the first process to the second, and back."""
    there, back = (jax.local_devices(process_index=process)[0] for process in (1, 0))
    arrays = [np.arange(300_000, dtype=np.float32).reshape(600, -1), np.float32(3)]
    arrays += [np.arange(7).astype(type) for type in (bool, jnp.bfloat16, jnp.int4)]
    for array in arrays:
        sent = jax.device_put(jax.device_put(array, back), there)
        returned = jax.device_put(jax.jit(jnp.flip, donate_argnums=0)(sent), back)
        for shard in returned.addressable_shards:
            np.testing.assert_array_equal(shard.data, np.flip(array))
    multihost_utils.sync_global_devices("moved")
    return len(returned.addressable_shards)


def refused():
    with pytest.raises(UnsupportedError) as caught:
        jax.devices("xla_py")
    return str(caught.value)


def main(scenario, port, count, process):
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    if scenario == "moved":
        with socket.create_server(("127.0.0.1", 0)) as probe:  # jaxlib announces what it is given.
            free = "{}:{}".format(*probe.getsockname())
        jax.config.update("jax_cross_host_transfer_socket_address", free)
        jax.config.update("jax_cross_host_transport_addresses", "127.0.0.1:0")
        jax.config.update("jax_cross_host_transfer_transfer_size", 1 << 16)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        int(count),
        int(process),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    run = functools.partial(faulty, scenario) if scenario in FAULTS else globals()[scenario]
    print(f"\nresult: {json.dumps(run())}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
