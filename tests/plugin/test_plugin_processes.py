"""Jobs of `jax.distributed`, whose processes are all on this machine."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

jax = pytest.importorskip("jax")


@contextlib.contextmanager
def job(scenario, device_counts, **settings):
    """Gives a function from a process's number to its result, and the processes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).with_name("job_member.py"), scenario, str(port)]
    inherited = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    environment = inherited | {"JAX_PLATFORMS": "xla_py,cpu"} | settings
    with contextlib.ExitStack() as stack:
        log, members = stack.enter_context(tempfile.TemporaryFile("a+")), []
        for process, count in enumerate(device_counts):
            member = subprocess.Popen(
                [*command, str(len(device_counts)), str(process)],
                env=environment | {"XLA_PY_CPU_DEVICES": str(count)},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
            members.append(stack.enter_context(member))
            stack.callback(member.kill)
            (watchdog := threading.Timer(280, member.kill)).start()
            stack.callback(watchdog.cancel)

        def result_of(process):
            for line in members[process].stdout:
                if line.startswith("result: "):
                    return json.loads(line.removeprefix("result: "))
            log.seek(0)
            pytest.fail(log.read()[-8000:], pytrace=False)

        yield result_of, members


def results(scenario, device_counts, **settings):
    with job(scenario, device_counts, **settings) as (result_of, members):
        found = list(map(result_of, range(len(members))))
        assert [member.wait() for member in members] == [0] * len(members)
    return found


@pytest.fixture(scope="module")
def one_process_curve():
    pytest.importorskip("flax")
    pytest.importorskip("optax")
    from training import losses

    curve = np.array(losses())
    assert curve[-1] < curve[0] / 2
    return curve


@pytest.mark.parametrize("processes", [2, 4])
def test_a_flax_model_trains_along_the_curve_of_one_process(processes, one_process_curve):
    first, *others = results("training", [1] * processes)
    np.testing.assert_allclose(first, one_process_curve, rtol=2e-3)
    assert others == [first] * len(others)


@pytest.mark.parametrize("counts", [[2, 2], [3, 1, 2]], ids=str)
def test_sharded_programs_run_on_the_devices_of_all(counts):
    owners = np.repeat(range(len(counts)), counts).tolist()
    assert results("programs", counts) == [[owners, count] for count in counts]


def test_pmap_and_multihost_utils_span_the_processes():
    assert results("mapped", [2, 2]) == [[6, 6], [6, 6]]


def test_device_put_moves_arrays_between_processes():
    assert results("moved", [1, 1]) == [1, 0]


@pytest.mark.parametrize(
    ("fault", "timeout", "words"),
    [
        ("killed", "", "no sign of life from process 2"),
        ("stopped", "5", "of 5 s, has passed: there is no sign of life from process 2"),
        ("idle", "5", "of 5 s, has passed: the collective was never called by process 2"),
        ("exits", "", "process 2 has exited"),
        ("fails", "", "process 2 has failed: "),
    ],
)
def test_a_lost_peer_is_named(fault, timeout, words):
    with job(fault, [1, 1, 1], XLA_PY_COLLECTIVE_TIMEOUT=timeout) as (result_of, members):
        for first, later in map(result_of, (0, 1)):
            assert words in first
            assert ("out of paper" in first) == (fault == "fails")
            assert "joins no more collectives" in later
        # A thread of each is still in Gloo. Newer jaxlibs may abort for that: see the docs.
        if fault == "exits" and jax.__version_info__ < (0, 11):
            assert [member.wait() for member in members] == [0, 0, 0]


def test_a_lost_peer_is_named_while_other_work_overlaps():
    with job("left_during_a_loop", [1, 1]) as (result_of, _):
        assert "process 1 has exited" in result_of(0)


def test_beside_xla_our_platform_cannot_join():
    for message in results("refused", [1, 1], JAX_PLATFORMS=""):
        assert "JAX_PLATFORMS=xla_py,cpu" in message
