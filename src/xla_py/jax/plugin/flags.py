"""The XLA flags that we heed. Others tune XLA's own compiler, and mean nothing to ours."""

from __future__ import annotations

import functools
import itertools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax

from xla_py.errors import ArgumentError
from xla_py.jax import private
from xla_py.runtime.threads import count_from_environment, set_num_threads

if TYPE_CHECKING:
    from xla_py.hlo.module import Module

_dump_numbers = itertools.count()


def _flag(name: str) -> str | None:
    values = re.findall(rf"--{name}=(\S+)", os.environ.get("XLA_FLAGS", ""))
    return values[-1] if values else None


def host_device_count() -> int:
    """A program that asks JAX's CPU backend for several devices needs as many of ours."""
    requested: int = jax.config.values["jax_num_cpu_devices"]
    if requested <= 0:
        requested = max(1, int(_flag("xla_force_host_platform_device_count") or 1))
    return count_from_environment("XLA_PY_CPU_DEVICES", requested)


def packed_weight_bytes() -> int | None:
    """None leaves it to the plugin."""
    mebibytes = count_from_environment("XLA_PY_PACKED_WEIGHTS_MIB", -1, 1 << 30, least=0)
    return None if mebibytes < 0 else mebibytes << 20


def apply_thread_count() -> None:
    if (_flag("xla_cpu_multi_thread_eigen") or "").lower() in ("false", "0"):
        set_num_threads(count_from_environment("XLA_PY_NUM_THREADS", 1))


class DumpFlags(NamedTuple):
    xla_dump_to: str
    xla_dump_hlo_module_re: str
    xla_dump_hlo_as_text: bool
    xla_dump_hlo_as_proto: bool

    def selects(self, module_name: str) -> bool:
        return bool(self.xla_dump_to and re.search(self.xla_dump_hlo_module_re, module_name))

    def write(self, before: Module, after: Module, platform: str) -> None:
        """The files have XLA's names, and XLA can read them."""
        from xla_py.jax.plugin.describing import text_for_xla
        from xla_py.jax.protos import with_field
        from xla_py.support.files import replacing

        name = re.sub(r"[^\w.-]", "_", before.name[:100])
        stem = f"module_{next(_dump_numbers):04}.{name}"
        files = {}
        stages = {"before_optimizations": before, f"{platform}_after_optimizations": after}
        for stage, module in stages.items():
            text = text_for_xla(module)
            if self.xla_dump_hlo_as_text or not self.xla_dump_hlo_as_proto:
                files[f"{stem}.{stage}.txt"] = text.encode(errors="backslashreplace")
            if self.xla_dump_hlo_as_proto:
                files[f"{stem}.{stage}.hlo.pb"] = with_field(1, private.hlo_proto_of_text(text))
        try:
            Path(self.xla_dump_to).mkdir(parents=True, exist_ok=True)
            for name, contents in files.items():
                with replacing(Path(self.xla_dump_to, name)) as stream:
                    stream.write(contents)
        except OSError as error:
            message = f"cannot dump to --xla_dump_to={self.xla_dump_to}: {error.strerror}"
            raise ArgumentError(message) from error


@functools.lru_cache(maxsize=64)
def check_option_names(options: bytes) -> None:
    """XLA's options change with each release, but they all start alike."""
    for name in private.option_names(options):
        if not name.startswith(("xla_", "legacy_")):
            raise ArgumentError(f"No such compile option: {name!r}")


@functools.lru_cache(maxsize=64)
def dump_flags(options: bytes) -> DumpFlags:
    """`options` is a CompileOptionsProto."""
    return DumpFlags(*private.read_debug_options(options, DumpFlags._fields))
