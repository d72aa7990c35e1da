"""Serialized executables, and JAX's persistent cache."""

import numpy as np
import pytest
from new_process import run
from numpy.testing import assert_array_equal

from xla_py.jax import plugin
from xla_py.jax.plugin import compilation_count, saved

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.float32([[4, 2], [2, 3]])


def program(x, y):
    factor = jax.lax.while_loop(lambda x: x.sum() < 50, lambda x: x * 2, jnp.linalg.cholesky(x))
    return y + factor, jnp.sort(jnp.arange(9000.0) * x[0, 0])[-1]


@pytest.fixture
def compiled(device):
    return jax.jit(program, donate_argnums=1).lower(X, X).compile()


def check(data, device, expected):
    """Gives how many compiles loading took."""
    x, y = jax.device_put(X, device), jnp.copy(jax.device_put(X, device))
    before = compilation_count()
    results = device.client.deserialize_executable(data, [device]).execute([x, y])
    compiles = compilation_count() - before
    np.testing.assert_allclose(results[0], expected[0], rtol=1e-6)
    assert_array_equal(results[1], expected[1])
    return compiles


def test_loading_compiles_nothing(compiled, device):
    data = compiled.runtime_executable().serialize()
    assert check(data, device, compiled(X, X)) == 0
    loaded = device.client.deserialize_executable(data, [device])
    assert "while(" in loaded.hlo_modules()[0].to_string()
    assert check(loaded.serialize(), device, compiled(X, X)) == 0


def test_code_from_another_compiler_is_made_again(compiled, device, monkeypatch):
    data = compiled.runtime_executable().serialize()
    monkeypatch.setattr("xla_py.jax.plugin.reuse._fingerprint", lambda: "a later release")
    assert check(data, device, compiled(X, X)) == 1


def test_code_for_another_machine_is_made_again(compiled, device, monkeypatch):
    data = compiled.runtime_executable().serialize()
    monkeypatch.setattr("xla_py.jax.plugin.reuse._machine", lambda: "another CPU")
    assert check(data, device, compiled(X, X)) == 1


def test_another_backend_compiles_the_program(compiled):
    data = compiled.runtime_executable().serialize()
    assert check(data, plugin.devices("interpreter")[0], compiled(X, X)) == 1


def test_damage_is_an_error(compiled, device):
    data = bytearray(compiled.runtime_executable().serialize())
    data[data.index(b"\x7fELF") + 100] ^= 1
    with pytest.raises(jax.errors.JaxRuntimeError, match="not an executable that xla_py saved"):
        device.client.deserialize_executable(bytes(data), [device])


@pytest.mark.parametrize("code", [{}, {"key": b"k"}])
def test_both_forms_hold_the_program(code):
    contents = saved.Saved(b"12:program", b"options", code)
    assert saved.read(saved.write(contents)) == contents


def test_jaxs_persistent_cache_serves_us_and_xla_apart(tmp_path):
    source = """if True:
        import jax, numpy as np
        from xla_py.jax.plugin import compilation_count
        total = jax.pmap(lambda x: jax.lax.psum(jax.numpy.sort(x), "i"), "i")
        x = np.int32([[2, 1], [4, 3]])
        print(np.asarray(total(x))[0, 0], jax.jit(lambda x: (x @ x).sum())(x), compilation_count())
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_RAISE_PERSISTENT_CACHE_ERRORS": "1",
        "JAX_NUM_CPU_DEVICES": "2",
        "XLA_PY_CACHE": "0",
    }
    runs = [run(source, JAX_PLATFORMS=names, **settings) for names in ["cpu", "xla_py,cpu"] * 2]
    assert [printed[:2] for printed in runs] == [["4", "46"]] * 4
    assert [printed[2] for printed in runs] == ["0", "2", "0", "0"]


def test_jax_digests_a_module_only_once_its_persistent_cache_has_a_folder(tmp_path):
    source = f"""if True:
        import jax
        from jax._src import compilation_cache
        usual, keys = compilation_cache.get_cache_key, []
        compilation_cache.get_cache_key = lambda *a: keys.append(a) or usual(*a)
        jax.jit(lambda x: x + 1)(1.0)
        print(len(keys))
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.jit(lambda x: x + 2)(1.0)
        print(len(keys))
    """
    assert run(source, JAX_PLATFORMS="xla_py,cpu") == ["0", "1"]
