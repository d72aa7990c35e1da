"""A later process runs the same programs without the compiler."""

import pytest
from new_process import run

pytest.importorskip("jax")

PROGRAMS = """if True:
    import sys, jax, numpy as np
    jnp, x = jax.numpy, np.float32([[4, 2], [2, 3]])
    {prelude}
    programs = [
        lambda x: (x @ x).sum(),
        lambda x: jnp.linalg.cholesky(x)[0, 0] + jnp.sort(jnp.arange(9000.0) * x[0, 0])[1],
        lambda x: jax.pure_callback(lambda x: x + {added}, x, x)[0, 0],
        lambda x: jnp.sin(x - 4)[0, 0],
    ]
    print(*[np.asarray(jax.jit(f)(x)) for f in programs], flush=True)
    print(np.asarray(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(x))[0, 0])
    print(any(name in sys.modules for name in ("xla_py.hlo.ops", "llvmlite.binding")))
"""
RULE = """from xla_py import passes; from xla_py.hlo import ops; \\
    passes.simplify.RULES.rule(ops.Sine)(lambda node: ops.Cosine(node.operand))"""


@pytest.fixture
def results(tmp_path):
    def results(prelude="", added=1, **more):
        settings = {"XLA_PY_CACHE": "1", "XLA_PY_CACHE_DIR": str(tmp_path), **more}
        source = PROGRAMS.format(prelude=prelude, added=added)
        return run(source, JAX_PLATFORMS="xla_py,cpu", XLA_PY_CPU_DEVICES="2", **settings)

    return results


ANSWERS = ["61.0", "6.0", "5.0", "0.0", "6.0"]


def test_the_second_process_imports_no_compiler(results):
    assert results() == [*ANSWERS, "True"]
    assert results() == [*ANSWERS, "False"]
    assert results(added=2)[2::3] == ["6.0", "False"]  # JAX sends the callback with each call.


def test_a_damaged_entry_is_a_miss(results, tmp_path):
    results()
    for entry in (tmp_path / "jax").iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"\x7fELF", b"\x7fELG"))
    assert results() == [*ANSWERS, "True"]
    assert results() == [*ANSWERS, "False"]


def test_a_changed_compiler_neither_reads_nor_writes_them(results):
    results()
    assert results(RULE)[3] == "1.0"
    assert results() == [*ANSWERS, "False"]


def test_a_changed_number_is_not_taken_for_the_stock_compiler(results):
    results("from xla_py.backends.cpu import effort; effort.UNNOTICED_SHARE = 0")
    assert results() == [*ANSWERS, "True"]


def test_another_target_compiles_again(results):
    results()
    assert results(XLA_PY_CPU_TARGET="native") == [*ANSWERS, "True"]
