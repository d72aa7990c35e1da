"""From a module to a folder with a C library."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from xla_py.backends import cpu as cpu_backend
from xla_py.backends.cpu.emission import to_object
from xla_py.backends.cpu.export import packages
from xla_py.backends.cpu.export.description import Imports, describe
from xla_py.backends.cpu.export.header import header
from xla_py.backends.cpu.export.interface import Interface, escaped, library_name
from xla_py.backends.cpu.export.publishing import publish
from xla_py.backends.cpu.export.toolchain import SYSTEM_LIBRARIES, Toolchain
from xla_py.backends.cpu.target import host_architecture
from xla_py.backends.dynamic import has_dynamic_boundary
from xla_py.errors import ArgumentError, UnsupportedError
from xla_py.hlo.computation import Computation
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.module import Module
from xla_py.hlo.sources import private_module
from xla_py.passes.expand.dynamic import remove_dynamic_dimensions
from xla_py.runtime.custom_calls import get_include
from xla_py.runtime.environment import compiling
from xla_py.support.files import user_path

_TARGETS_HEADER = "xla_py/custom_call.h"


@dataclass(frozen=True)
class Exported:
    name: str
    folder: Path
    files: tuple[Path, ...]
    libraries: tuple[str, ...]
    """The linker options that follow `-l<name>`."""
    custom_targets: tuple[str, ...]
    """Those that the program must register."""


@compiling()
def export_module(
    module: Module | Computation | str,
    folder: str | os.PathLike[str],
    name: str | None = None,
    cpu: str | None = None,
    arch: str | None = None,
    cc: str | None = None,
) -> Exported:
    """As `xla_py.export`."""
    folder = user_path(folder)
    name = library_name(name, folder.resolve().name)
    arch = arch or host_architecture()
    machine = cpu_backend.cpu_named(cpu or ("x86-64-v3" if arch == "x86_64" else "generic"), arch)
    target = machine.target
    module = private_module(module)
    if (devices := Grid.of(module).size) > 1:
        raise UnsupportedError(f"the module runs on {devices} devices, and a library runs on one")
    if has_dynamic_boundary(module):
        remove_dynamic_dimensions(module)
    interface = Interface.of(module)
    artifact = cpu_backend.compile_module(module, machine=machine)
    imports = Imports.of(artifact)
    description = to_object(describe(artifact, interface, imports, target), target)
    libraries = (*(("-llapack", "-lblas") if imports.routines else ()), *SYSTEM_LIBRARIES)
    linking = linking_advice(name, libraries, imports.targets)
    texts = {
        f"{name}.h": header(name, interface, target.cpu, linking),
        f"{name}.pc": packages.pkg_config(name, libraries),
        f"{name}Config.cmake": packages.cmake_config(name, bool(imports.routines)),
    }
    if imports.targets:  # Whoever builds the program may have no xla_py.
        texts[_TARGETS_HEADER] = Path(get_include(), _TARGETS_HEADER).read_text()
    toolchain = Toolchain(arch, cc)
    try:
        destination = folder.resolve()
        destination.parent.mkdir(parents=True, exist_ok=True)
        # On the destination's file system, so that files move into place whole.
        beside = destination if destination.is_dir() else destination.parent
        with tempfile.TemporaryDirectory(prefix=".export-", dir=beside) as work:
            objects = [Path(work, f"{i}.o") for i in range(len(artifact.objects) + 1)]
            for path, code in zip(objects, (*artifact.objects, description), strict=True):
                path.write_bytes(code)
            runtime = toolchain.runtime("full" if artifact.call_sites else "core", Path(work))
            draft = Path(work, "draft")
            draft.mkdir()
            has_imports = bool(imports.routines or imports.targets)
            toolchain.link([*objects, runtime], draft, name, has_imports)
            for file, text in texts.items():
                (draft / file).parent.mkdir(exist_ok=True)
                (draft / file).write_text(text)
            files = sorted(path.relative_to(draft) for path in draft.rglob("*.*"))
            publish(draft, files, destination, name)
    except OSError as error:
        raise ArgumentError(f"cannot export to {folder}: {error}") from error
    return Exported(name, folder, tuple(folder / f for f in files), libraries, imports.targets)


def linking_advice(name: str, libraries: tuple[str, ...], targets: tuple[str, ...]) -> list[str]:
    lines = [f"Link with -l{name} {' '.join(libraries)}"]
    if targets:
        lines.append(f"and with code that registers these targets through {_TARGETS_HEADER}:")
        lines += (f"  {escaped(target)}" for target in targets)
    return lines
