"""Starts a platform: describes it to the native half, and teaches JAX to lower for it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from xla_py.errors import UnsupportedError
from xla_py.jax import private
from xla_py.jax.plugin import PLATFORM, flags, platform_for
from xla_py.jax.private import backends, colocated, distributed, partitioning

if TYPE_CHECKING:
    from xla_py.backends import Backend
    from xla_py.jax.plugin.compiled import Compiled
    from xla_py.jax.plugin.processes.transport import Job

_CPU_KIND = "xla_py cpu"
"""`jax.export` tells the platform from a word in it."""

compilations = 0


class Platform(NamedTuple):
    """`runtime/_pjrt.cc` reads this."""

    name: str
    version: str
    device_kind: str
    device_type: str
    accelerators: list[object | None]
    """One for each device of this process."""
    process: int
    device_processes: dict[int, int]
    """By the id of each device, in any process."""
    is_asynchronous: bool
    compile: Callable[[bytes, bytes], object]
    load: Callable[[bytes, bytes], object]


def make_client(name: str) -> Any:
    known_as = _describe(name).name  # So a missing device is reported before JAX is changed.
    _load(name)
    _install(name, known_as)
    client = backends.make_client(name)
    if known_as == "cpu":
        backends.serve_as_cpu(client)
        flags.apply_thread_count()
    return client


def backend_of(name: str) -> Backend:
    from xla_py.backends import lookup, names

    if name == PLATFORM:
        from xla_py.backends.cpu.backend import WeightKeepingBackend

        return WeightKeepingBackend()
    known = {platform_for(backend): backend for backend in names()}
    if name not in known:
        raise UnsupportedError(
            f"no backend has the platform {name}",
            help=f"use one of {', '.join(known)}, or register yours before JAX needs a device",
        )
    return lookup(known[name])


def _describe(name: str) -> Platform:
    known_as = "cpu" if name == PLATFORM and _comes_before_cpu() else name
    if name == PLATFORM:  # This imports no backend, which a program may never need.
        kind, accelerators = _CPU_KIND, list[object]([None] * flags.host_device_count())
    else:
        from xla_py.backends.devices import HOST

        backend = backend_of(name)
        hardware = backend.platform
        count = flags.host_device_count() if hardware is HOST else hardware.device_count()
        kind, accelerators = backend.name, list(map(hardware.accelerator, range(count)))
    job = _job_of(name, known_as, len(accelerators))
    return Platform(
        known_as,
        "xla_py",  # With "cuda" in it, JAX would take it for its own plugin's.
        kind,
        f"{known_as.title().replace('_', '')}Device",
        accelerators,
        job.process if job else 0,
        job.device_processes if job else dict.fromkeys(range(len(accelerators)), 0),
        jax.config.values["jax_cpu_enable_async_dispatch"],
        functools.partial(_compile, name, known_as, job),
        functools.partial(_load_executable, name, known_as, job),
    )


def _job_of(name: str, known_as: str, device_count: int) -> Job | None:
    if (store := distributed.store()) is None:
        return None
    if known_as != "cpu":
        raise UnsupportedError(
            f"{name} can join jax.distributed only in place of JAX's CPU backend",
            help=f"set JAX_PLATFORMS={PLATFORM},cpu",
        )
    return _join(store, device_count)


@functools.cache
def _join(store: object, device_count: int) -> Job:
    """Processes meet once in each `store`. At exit this outlasts `_api`, which ends the calls."""
    from xla_py.jax.plugin.processes.transport import Job

    return Job(device_count)


def _comes_before_cpu() -> bool:
    requested = [name for name in backends.requested_platforms() if name in (PLATFORM, "cpu")]
    return requested[:1] == [PLATFORM]


@functools.cache
def _load(name: str) -> None:
    backends.load_plugin(name, _api())


@functools.cache
def _install(name: str, known_as: str) -> None:
    backends.accept_names(known_as, (name, "cpu"))
    backends.keep_ragged_products(known_as)
    partitioning.overhear_inspectors()
    if known_as == "cpu":
        backends.prefer_rules_of(name)
        backends.copy_imports_by_hand()
        backends.allow_strings(_CPU_KIND)
        colocated.allow_colocated_python()
    else:
        _introduce(name)


def _introduce(name: str) -> None:
    """Gives a platform what JAX gives only to those that it knows."""
    from xla_py.jax.plugin import callbacks, exchange
    from xla_py.jax.private import unknown_platforms

    unknown_platforms.lower_as_for_cpu(name)
    if name != PLATFORM:
        unknown_platforms.lower_random_numbers_in_parallel(name)
    unknown_platforms.redirect_callbacks(name, callbacks.TARGET, callbacks.enrol)
    hardware = backend_of(name).platform if any(_describe(name).accelerators) else None
    exchange.install(name, hardware)
    if hardware:
        unknown_platforms.answer_for(hardware.name, name)


@functools.cache
def _api() -> object:
    """A capsule with the table of the PJRT C API, which all platforms share."""
    from xla_py.runtime import _native, _pjrt

    version, packed_bytes = private.stablehlo_version(), flags.packed_weight_bytes()
    api = _pjrt.start(_native.SERVICES, version, _describe, private.raise_from_compile)
    _pjrt.limit_packed_weights(packed_bytes)
    backends.add_profiler(api)
    backends.skip_needless_cache_keys()
    backends.estimate_lowered_costs(_costs_as_written)
    return api


def _costs_as_written(program: bytes) -> dict[str, float]:
    from xla_py.jax.conversion import module_of_stablehlo
    from xla_py.jax.plugin.costs import estimate_costs

    return estimate_costs(module_of_stablehlo(program, "<jax>"))


def _compile(name: str, known_as: str, job: Job | None, program: bytes, options: bytes) -> object:
    from xla_py.runtime.environment import compiling

    global compilations
    compilations += 1
    flags.check_option_names(options)
    with compiling():  # The imports, too, make many objects that a collector would walk.
        from xla_py.jax.plugin import reuse
        from xla_py.jax.plugin.compiled import Request

        return _dumped(reuse.found_or_compiled(Request(name, known_as, program, options, job)))


def _load_executable(
    name: str, known_as: str, job: Job | None, data: bytes, new_options: bytes
) -> object:
    from xla_py.jax.plugin import reuse, saved
    from xla_py.jax.plugin.compiled import Request
    from xla_py.runtime.environment import compiling

    contents = saved.read(data)
    program, options = contents.program, new_options or contents.options
    with compiling():
        found = reuse.restored(Request(name, known_as, program, options, job), contents.code)
    return _dumped(found) if found else _compile(name, known_as, job, program, options)


def _dumped(compiled: Compiled) -> Compiled:
    request = compiled.request
    if (wanted := flags.dump_flags(request.options)).selects(compiled.description.name):
        from xla_py.jax.plugin.compiler import with_sources

        wanted.write(with_sources(request.program), compiled.optimized, request.backend.name)
    return compiled
