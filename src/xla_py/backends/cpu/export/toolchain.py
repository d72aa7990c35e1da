"""Links a model's objects with the runtime, using the system's C compiler and binutils."""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent import futures  # Its pool cannot even be imported once Python is exiting.
from pathlib import Path

from xla_py.backends.cpu.cache import cache_folder
from xla_py.backends.cpu.export import recipe
from xla_py.backends.cpu.export.description import USER_TARGETS_SYMBOL
from xla_py.backends.cpu.target import host_architecture
from xla_py.errors import UnsupportedError
from xla_py.runtime import get_num_threads
from xla_py.runtime.custom_calls import get_include
from xla_py.runtime.loading.elf import without_unique_symbols

SYSTEM_LIBRARIES = ("-lm", "-pthread")

_FUNCTIONS = ("call", "scratch_bytes", "error")
_STATUS_FUNCTIONS = ("XlaCustomCallStatusSetFailure", "XlaCustomCallStatusSetSuccess")


class Toolchain:
    def __init__(self, architecture: str, cc: str | None = None) -> None:
        self._is_native = architecture == host_architecture()
        self._prefix = "" if self._is_native else f"{architecture}-linux-gnu-"
        default = os.environ.get("CC", "cc") if self._is_native else f"{self._prefix}gcc"
        self._cc = list(map(os.path.expanduser, shlex.split(cc or default)))

    def runtime(self, kind: str, work: Path) -> Path:
        """The one built with the package; or else one compiled now, in the cache or in `work`."""
        built = Path(__file__).with_name(f"runtime_{kind}.o")
        return built if self._is_native and built.exists() else self._compiled_runtime(kind, work)

    def link(self, objects: Sequence[Path], folder: Path, name: str, has_imports: bool) -> None:
        """Writes the two libraries. `has_imports` if they call LAPACK or the user's targets."""
        merged, shared, static = (
            folder / file for file in (f"{name}.o", f"lib{name}.so", f"lib{name}.a")
        )
        _run(*self._cc, *recipe.PARTIAL_LINK, *objects, "-lgcc", "-o", merged)
        merged.write_bytes(without_unique_symbols(merged.read_bytes()))
        _run(self._tool("objcopy"), *_symbol_options(name, has_imports), merged)
        _run(self._tool("ar"), "rcsD", static, merged)
        options = ["-static-libgcc", f"-Wl,-soname,{shared.name},--gc-sections"]
        if not has_imports:
            options.append("-Wl,--no-undefined")
        _run(*self._cc, "-shared", *options, merged, *SYSTEM_LIBRARIES, "-o", shared)
        merged.unlink()

    def _tool(self, name: str) -> str:
        return _run(*self._cc, f"-print-prog-name={name}").strip()

    def _compiled_runtime(self, kind: str, work: Path) -> Path:
        cxx = f"{self._prefix}g++"
        csrc = Path(get_include()).parent
        csrc = csrc if csrc.name == "csrc" else csrc / "csrc"  # A checkout, or else a wheel.
        sources = recipe.sources(csrc, kind)
        digest = hashlib.sha256(_run(cxx, "--version").encode())
        for path in (Path(__file__), Path(recipe.__file__), *sources, *sorted(csrc.rglob("*.h"))):
            digest.update(path.read_bytes())
        runtime = (cache_folder() or work) / f"{digest.hexdigest()}.o"
        if runtime.exists():
            return runtime
        flags = (*recipe.FLAGS, "-fPIC", f"-I{csrc}", f"-I{csrc}/include")
        with tempfile.TemporaryDirectory(dir=runtime.parent) as drafts:

            def compile(source: Path) -> Path:
                output = Path(drafts, f"{source.parent.name}_{source.stem}.o")
                _run(cxx, *flags, "-c", source, "-o", output)
                return output

            with futures.ThreadPoolExecutor(get_num_threads()) as pool:
                objects = list(pool.map(compile, sources))
            draft = Path(drafts, runtime.name)
            _run(cxx, *recipe.link_arguments(objects, draft))
            draft.replace(runtime)
        return runtime


def _symbol_options(name: str, has_imports: bool) -> list[str]:
    """Leaves only the model's own functions global, so that any two models link together."""
    renamed = {f"xla_py_model_{function}": f"{name}_{function}" for function in _FUNCTIONS}
    # The runtime includes custom_call.h, and so has an empty list of targets that must not win.
    renamed |= {
        "XlaPyLibraryTargets": "xla_py_no_targets",
        USER_TARGETS_SYMBOL: "XlaPyLibraryTargets",
    }
    options = [f"--redefine-sym={old}={new}" for old, new in renamed.items()]
    options += (f"--keep-global-symbol={name}_{function}" for function in _FUNCTIONS)
    for function in _STATUS_FUNCTIONS if has_imports else ():
        options += (f"--keep-global-symbol={function}", f"--weaken-symbol={function}")
    return options


def _run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UnsupportedError(
            f"cannot run {command[0]}: {error.strerror}",
            help="exporting links with a C compiler and binutils; for another architecture it "
            "needs a cross compiler, such as Debian's g++-aarch64-linux-gnu",
        ) from None
    if done.returncode:
        raise UnsupportedError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout
