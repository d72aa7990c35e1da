"""`xla_py.export`, which takes a JAX function as well as a module."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from xla_py.backends.cpu.export import Exported, export_module
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.jax import require


def export(
    model: Module | Computation | str | Callable[..., Any],
    folder: str | os.PathLike[str],
    args: Sequence[Any] | None = None,
    *,
    name: str | None = None,
    cpu: str | None = None,
    arch: str | None = None,
    cc: str | None = None,
) -> Exported:
    """Writes a C library into `folder`: a header, shared and static code, and package files.

    `model` is a module, HLO text, or a JAX function. A function needs `args`, which are arrays or
    `jax.ShapeDtypeStruct`s; the library takes their leaves. `name` begins files and symbols, and
    is the folder's by default. `cpu` is "native" or an LLVM CPU name of the architecture `arch`.
    `cc` is the C compiler that links.
    """
    if callable(model) != (args is not None):
        raise ArgumentError("args must be given for a JAX function, and only for one")
    if callable(model):
        model = _trace(model, args or ())
    return export_module(model, folder, name, cpu, arch, cc)


def _trace(function: Callable[..., Any], args: Sequence[Any]) -> Module:
    require("exporting a function")
    import jax

    from xla_py.jax.conversion import module_of_lowered
    from xla_py.jax.private import embedding_constants, host_callbacks

    # JAX caches a function's lowering, and the conversion edits it, so this is a new function.
    @functools.wraps(function, updated=())
    def fresh(*args: Any) -> Any:
        return function(*args)

    # Unused arguments stay, so that the C function's parameters follow the Python one's.
    with embedding_constants():
        lowered = jax.jit(fresh, keep_unused=True).trace(*args).lower(lowering_platforms=("cpu",))
    if host_callbacks(lowered):
        raise UnsupportedError(
            "the function calls back into Python, which an exported library cannot do",
            help="remove its uses of jax.debug, jax.pure_callback and io_callback",
        )
    return module_of_lowered(lowered.compiler_ir())
