"""The PJRT plugin, which gives JAX the platform "xla_py". Its native half is `csrc/pjrt/`.

JAX starts every installed plugin, so the compiler is not imported until something is compiled.
"""

from __future__ import annotations

import functools
import os
import re
from typing import Any

PLATFORM = "xla_py"

_PRIORITY = -100
"""Below that of JAX's CPU backend, so ours is the default only if JAX_PLATFORMS says so."""

_compilations = 0


def register() -> None:
    from xla_py.jax import private
    from xla_py.jax.plugin import targets

    private.register_platform(PLATFORM, _make_client, _PRIORITY)
    targets.watch()


def compilation_count() -> int:
    """How many programs JAX has had the plugin compile in this process."""
    return _compilations


def _make_client() -> Any:
    from xla_py.jax import private
    from xla_py.runtime.threads import count_from_environment

    device_count = count_from_environment("XLA_PY_CPU_DEVICES", _cpu_devices_requested())
    _start()
    return private.make_client(PLATFORM, {"device_count": device_count})


def _cpu_devices_requested() -> int:
    """A program that asks JAX's CPU backend for several devices needs as many of ours."""
    import jax

    flags = os.environ.get("XLA_FLAGS", "")
    flagged = re.findall(r"--xla_force_host_platform_device_count=(\d+)", flags)
    configured: int = jax.config.values["jax_num_cpu_devices"]
    if configured > 0:
        return configured
    return max(1, int(flagged[-1])) if flagged else 1


@functools.cache
def _start() -> object:
    """Returns a capsule with the table of the PJRT C API."""
    from xla_py.jax import private
    from xla_py.jax.plugin import callbacks
    from xla_py.runtime import _native, _pjrt

    name, version = "xla_py on the CPU", private.stablehlo_version()
    api = _pjrt.start(_native.SERVICES, name, version, _compile, private.raise_from_compile)
    private.load_plugin(PLATFORM, api)
    private.lower_as_for_cpu(PLATFORM)
    private.redirect_callbacks(PLATFORM, callbacks.TARGET, callbacks.enrol)
    private.export_through_cpu(PLATFORM)
    private.import_through_cpu(PLATFORM)
    return api


def _compile(program: bytes, options: bytes) -> object:
    from xla_py.jax.plugin.compiler import compile_program

    global _compilations
    _compilations += 1
    return compile_program(program, options)
