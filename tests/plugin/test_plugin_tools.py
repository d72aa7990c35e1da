"""What JAX's profiler, descriptions and dumps show of the program that runs."""

import gzip
import json
import re

import numpy as np
import pytest
from new_process import run

import xla_py
from xla_py.jax import plugin

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.ones((256, 256), np.float32)


def layer(x):
    with jax.named_scope("dense"):
        y = jnp.tanh(x @ x)
    return jax.lax.fori_loop(0, 3, lambda _, y: jnp.sort(y)[::-1] * 2, y)


def traced(folder, work):
    """The events on our threads, by thread."""
    with jax.profiler.trace(folder):
        jax.block_until_ready(work())
    (path,) = folder.rglob("*.trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e.get("name") == "thread_name"}
    return {
        name: [e for e in events if e.get("tid") == tid and e["ph"] == "X"]
        for tid, name in threads.items()
        if name.startswith("xla_py")
    }


def test_a_profile_has_each_kernel_inside_its_call(device, tmp_path):
    function = jax.jit(layer)
    expected, results = function(X), []
    threads = traced(tmp_path, lambda: results.append(function(X)) or results)
    np.testing.assert_array_equal(results[0], expected)
    call, *kernels = sorted(threads["xla_py/device 0/thread 0"], key=lambda e: -e["dur"])
    assert call["name"] == "jit_layer"
    assert all(0 <= e["ts"] - call["ts"] <= call["dur"] - e["dur"] + 0.01 for e in kernels)
    (product,) = (e for e in kernels if "tanh" in e["name"])
    assert "jit(layer)/dense/" in product["name"] and __file__ in product["args"]["source"]
    assert sum("custom-call" in e["args"]["hlo_op"] for e in kernels) == 3
    text = function.lower(X).compile().as_text()
    for event in kernels:
        assert f"%{event['args']['hlo_op']} = {event['args']['shape']}" in text


def test_a_profile_shows_the_pools_threads(device, tmp_path):
    before, big = xla_py.get_num_threads(), np.ones((1500, 1500), np.float32)
    xla_py.set_num_threads(3)
    try:
        threads = traced(tmp_path, lambda: [jnp.dot(big, big) for _ in range(4)])
    finally:
        xla_py.set_num_threads(before)
    helpers = [e for name, events in threads.items() if "worker" in name for e in events]
    assert any("dot_general" in event["name"] for event in helpers)


def test_a_profile_of_several_devices(tmp_path):
    source = f"""if True:
        import jax, pathlib
        with jax.profiler.trace({str(tmp_path)!r}):
            jax.pmap(lambda x: jax.lax.psum(x * x, "i"), "i")(jax.numpy.ones(2)).block_until_ready()
    """
    run(source, JAX_PLATFORMS="xla_py,cpu", XLA_PY_CPU_DEVICES="2")
    (path,) = tmp_path.rglob("*.xplane.pb")
    assert all(word in path.read_bytes() for word in (b"device 0", b"device 1", b"all-reduce"))


def test_descriptions_are_of_the_program_after_its_passes(device):
    def twice(x):
        return jnp.exp(x @ x) + jnp.exp(x @ x)

    compiled = jax.jit(twice).lower(X).compile()
    text, costs = compiled.as_text(), compiled.cost_analysis()
    assert text.count("exponential(") == text.count('"xla_py.contract"') == 1
    assert "fusion(" in text and 'op_name="jit(twice)/exp"' in text
    assert costs["transcendentals"] == X.size
    assert costs["flops"] == pytest.approx(2 * 256**3, rel=0.05)
    chain = jax.jit(lambda x: (x + 1) * x - 3).lower(X).compile().cost_analysis()
    assert (chain["flops"], chain["bytes accessed"]) == (3 * X.size, 2 * X.nbytes)


PROGRAMS = {
    "layer": layer,
    "convolution": jax.grad(lambda x: jax.scipy.signal.convolve2d(x, x[:3, :3]).max()),
    "totals": lambda x: (jnp.cumsum(x, 1), jnp.argmax(x, 0), jax.lax.lgamma(x)),
    "scatter": lambda x: x.at[x[0].astype(int)].add(x),
    "library": lambda x: jnp.linalg.cholesky(x) + jnp.fft.fft(x).real,
    "branches": lambda x: jax.lax.cond(x[0, 0] > 0, jnp.sin, lambda x: x.T, x),
    "narrow": lambda x: x.astype(jnp.bfloat16) @ x.astype(jnp.int8).astype(jnp.bfloat16),
}


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim", "interpreter"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_xla_can_print_what_any_backend_runs(name, backend):
    x = jax.device_put(X[:24, :24], plugin.devices(backend)[0])
    compiled = jax.jit(PROGRAMS[name]).lower(x).compile()
    assert re.search(r"ENTRY .*f32\[24,24\]", compiled.as_text())
    assert compiled.cost_analysis()["bytes accessed"] >= x.nbytes


def test_dumping_one_compile(device, tmp_path):
    options = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True}
    jax.jit(layer, compiler_options=options)(X)
    before, after = sorted(tmp_path.iterdir())
    assert re.fullmatch(r"module_\d{4}\.jit_layer\.before_optimizations\.hlo\.pb", before.name)
    assert after.name.endswith(".cpu_after_optimizations.hlo.pb")
    np.testing.assert_array_equal(xla_py.compile(xla_py.load(before))(X), layer(X))


def test_dumping_by_flags(tmp_path):
    source = "import jax; jax.numpy.tanh(jax.numpy.sin(1.0))"
    flags = f"--xla_dump_to={tmp_path} --xla_dump_hlo_module_re=tanh"
    run(source, JAX_PLATFORMS="xla_py,cpu", XLA_FLAGS=flags)
    before, after = (path.read_text() for path in sorted(tmp_path.iterdir()))
    assert "tanh(" in before and "fusion(" not in before and "fusion(" in after


def test_a_misspelt_compiler_option_is_refused(device):
    with jax.default_device(device):
        assert jax.jit(jnp.negative, compiler_options={"xla_gpu_autotune_level": 0})(1) == -1
        with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'dump_to'"):
            jax.jit(jnp.negative, compiler_options={"dump_to": "here"})(1)


def test_costs_before_compiling(device):
    x, w = jax.device_put((np.ones((8, 30), "f4"), np.ones((30, 5), "f4")), device)
    lowered = jax.jit(lambda x, w: jnp.tanh(x @ w)).lower(x, w)
    costs = lowered.cost_analysis()
    assert costs["flops"] <= lowered.compile().cost_analysis()["flops"]  # Which counts padding.
    assert (costs["flops"], costs["transcendentals"]) == (2 * 8 * 30 * 5, 8 * 5)
