"""The plugin in the place of JAX's CPU backend. test_plugin_startup.py starts this anew."""

from pathlib import Path

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import buffer_callback, io_callback
from jax.interpreters import mlir
from numpy.testing import assert_array_equal

from xla_py.jax import private
from xla_py.jax.plugin import compilation_count

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_names():
    (device,) = jax.devices()
    assert (jax.default_backend(), device.platform) == ("cpu", "cpu")
    assert (str(device), repr(device)) == ("cpu:0", "CpuDevice(id=0)")
    assert device.device_kind == "xla_py cpu"
    assert jax.devices("cpu") == jax.devices("xla_py") == [device]


def test_what_a_library_puts_on_the_cpu_is_ours():
    before = compilation_count()
    assert_array_equal(jax.device_put(X, jax.devices("cpu")[0]) - jax.device_put(X), 0)
    assert compilation_count() > before


def test_jax_serves_callbacks_and_exports_unpatched():
    from jax._src import array, callback, dlpack

    jax.jit(lambda x: jax.pure_callback(np.sin, x, x))(X)
    for function in (
        callback.emit_python_callback,
        array.ArrayImpl.__dlpack__,
        dlpack._place_array,
    ):
        assert "xla_py" not in function.__code__.co_filename


def test_a_rule_for_xla_py_beats_a_later_one_for_cpu():
    jax.devices()
    primitive = jax.extend.core.Primitive("chosen")
    primitive.def_abstract_eval(lambda x: x)
    for platform, function in (("xla_py", jnp.negative), ("cpu", jnp.sin)):
        mlir.register_lowering(primitive, mlir.lower_fun(function, False), platform)
    assert jax.jit(primitive.bind)(1.0) == -1


def test_branches_for_either_name():
    choose = jax.lax.platform_dependent
    assert jax.jit(lambda x: choose(x, cpu=jnp.negative, default=jnp.sin))(1.0) == -1
    assert jax.jit(lambda x: choose(x, cpu=jnp.sin, xla_py=jnp.negative))(1.0) == -1
    assert jax.jit(lambda x: choose(x, xla_py=jnp.negative, default=jnp.sin))(1.0) == -1


def test_an_export_is_for_any_cpu():
    def function(x):
        product = jax.lax.ragged_dot(x, jnp.ones((2, 3, 1)), jnp.array([1, 1]))
        return jax.lax.platform_dependent(product, cpu=jnp.negative, xla_py=jnp.sin)

    exported = jax.export.export(jax.jit(function))(X)
    assert exported.platforms == ("cpu",) and "chlo.ragged_dot" not in exported.mlir_module()
    assert_array_equal(exported.call(X), [[-3], [-12]])
    assert "chlo.ragged_dot" in jax.jit(function).lower(X).as_text()


def test_an_export_for_xla_py_still_runs():
    exported = jax.export.export(jax.jit(jnp.negative), platforms=["xla_py"])(X)
    assert_array_equal(exported.call(X), -X)


def test_callbacks_nest_and_keep_their_order(capsys):
    inner = jax.jit(lambda x: jax.pure_callback(lambda x: x + 1, x, x))

    def step(_, x):
        jax.debug.print("{}", x, ordered=True)
        return io_callback(lambda x: inner(x) * 2, x, x, ordered=True)

    assert jax.jit(lambda x: jax.lax.fori_loop(0, 3, step, x))(1) == 22
    assert capsys.readouterr().out.split() == ["1", "4", "10"]


def test_an_executable_that_lost_its_callbacks_says_so():
    (device,) = jax.devices()
    compiled = jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(X).compile()
    loaded = device.client.deserialize_executable(
        compiled.runtime_executable().serialize(), [device]
    )
    with pytest.raises(jax.errors.JaxRuntimeError, match="without its Python callbacks"):
        loaded.execute([jnp.asarray(X)])


def test_buffer_callback():
    def add(context, out, x):
        assert context.stage == buffer_callback.ExecutionStage.EXECUTE
        assert out.writeable and not x.writeable
        np.add(np.asarray(x), np.from_dlpack(x), out=np.asarray(out))

    assert_array_equal(jax.jit(buffer_callback.buffer_callback(add, X))(X), 2 * X)


def test_no_copy():
    room = np.ones(96, np.float32)
    aligned = room[-room.ctypes.data % 64 // 4 :]
    assert_array_equal(jnp.asarray(aligned, copy=False), 1)
    assert jnp.from_dlpack(aligned, copy=False).unsafe_buffer_pointer() == aligned.ctypes.data
    y = jnp.asarray(aligned) + 1
    assert np.from_dlpack(y).ctypes.data == y.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="not aligned"):
        jnp.from_dlpack(aligned[1:], copy=False)
    copies = jnp.from_dlpack(aligned[1:]), jnp.from_dlpack(aligned, copy=True)
    aligned[:] = 7
    assert_array_equal(jnp.concatenate(copies), 1)


def test_strings():
    words = np.array(["a", "bc"], np.dtypes.StringDType())
    assert_array_equal(jax.device_put(words, jax.devices()[0]), words)


def test_an_export_for_several_platforms_holds_a_branch_once():
    branching = jax.jit(lambda x: jax.lax.cond(x > 0, jnp.sin, jnp.cos, x))
    exported = jax.export.export(branching, platforms=("cpu", "cuda"))(1.0)
    assert exported.mlir_module().count("stablehlo.sine") == 1


def test_colocated_python():
    from jax.experimental import colocated_python

    (device,) = colocated_python.colocated_cpu_devices(jax.devices())
    doubled = colocated_python.colocated_python(lambda x: x * 2)(jax.device_put(X, device))
    assert_array_equal(doubled, X * 2)


def test_the_checkers_oracle_is_still_xla():
    before = compilation_count()
    text = "HloModule m\nENTRY e { x = f32[] parameter(0)\n ROOT y = f32[] negate(x) }"
    assert private.run_hlo_on_xla(text, [np.float32(2)], []) == [-2]
    assert compilation_count() == before


def test_clearing_the_backends():
    jax.extend.backend.clear_backends()
    test_names()
    test_what_a_library_puts_on_the_cpu_is_ours()


def test_what_the_first_release_saved_for_xla_py():
    (device,) = jax.devices()
    saved = Path(__file__).with_name("saved") / "plain-0.1.0.bin"
    loaded = device.client.deserialize_executable(saved.read_bytes(), [device])
    assert_array_equal(loaded.execute([jnp.arange(3.0)])[0], [1, 3, 5])
