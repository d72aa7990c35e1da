"""The element types that only the newer JAX has, whose PJRT numbers no header here lists."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")


@pytest.mark.skipif(not hasattr(jax.numpy, "float8_e5m3fnu"), reason="needs a newer JAX")
@pytest.mark.parametrize("name", ["float6_e2m3fn", "float6_e3m2fn", "float8_e5m3fnu"])
def test_they_cross_in_both_directions(name, device):
    x = np.float32([0.3, 2, 7, 0]).astype(getattr(jax.numpy, name))
    got = np.asarray(jax.jit(lambda x: x * x)(x))
    assert got.dtype == x.dtype and got.tobytes() == (x * x).tobytes()
