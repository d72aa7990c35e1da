import ctypes
import subprocess
from pathlib import Path

import pytest

from xla_py.jax.plugin import compilation_count


@pytest.fixture
def device():
    """Makes the plugin JAX's default, and requires that it compile something."""
    jax = pytest.importorskip("jax")
    ours, before = jax.devices("xla_py")[0], compilation_count()
    jax.clear_caches()
    with jax.default_device(ours):
        yield ours
    assert compilation_count() > before


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    jax = pytest.importorskip("jax")
    path = tmp_path_factory.mktemp("native") / "handlers.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-isystem", jax.ffi.include_dir()]
    source = Path(__file__).with_name("handlers.cc")
    subprocess.run(["c++", *flags, source, "-o", path], check=True)
    return ctypes.CDLL(path)
