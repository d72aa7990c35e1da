"""The way from StableHLO to a module: large constants."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy

from xla_py.jax import conversion  # noqa: E402


@pytest.mark.parametrize(
    "dtype", [jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.complex64]
)
def test_large_constants_are_not_printed(dtype):
    values = np.random.default_rng(0).standard_normal((40, 50)).astype(dtype)
    values = values * dtype(1 + 2j) if dtype is jnp.complex64 else values
    with jax.interpreters.mlir.make_ir_context(), conversion.ir.Location.unknown():
        attribute = jax.interpreters.mlir.ir_attribute(np.asarray(values))
        source = f"""func.func @main() -> {attribute.type} {{
            %0 = stablehlo.constant {attribute}
            return %0 : {attribute.type} }}"""
        text, arrays = conversion.text_and_constants(conversion.ir.Module.parse(source))
    assert len(text) < 1000
    constant = conversion.with_constants(text, arrays, "").entry.root
    assert constant.value.tobytes() == np.asarray(values).tobytes()
