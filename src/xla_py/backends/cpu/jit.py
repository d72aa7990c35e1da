"""Loads object code into this process."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

from xla_py.backends.cpu.artifact import ENTRY_SYMBOL, Artifact
from xla_py.backends.cpu.elf import symbols_of
from xla_py.backends.cpu.target import Target
from xla_py.errors import UnsupportedError

_SUPPORT_LIBRARIES = ("libm.so.6", "libgcc_s.so.1")
"""What LLVM calls where a CPU lacks an instruction, such as FMA or a conversion of f16."""


@dataclass(frozen=True)
class LoadedCode:
    address: int
    """Of the entry function. It is valid for as long as this object lives."""
    engine: llvm.ExecutionEngine


@functools.cache
def _provide(symbol: str) -> None:
    """LLVM would leave an unresolved symbol null, for the first call to crash on."""
    for library in _SUPPORT_LIBRARIES:
        if function := getattr(ctypes.CDLL(library), symbol, None):
            llvm.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
            return
    raise UnsupportedError(
        f"the generated code calls {symbol}, which is not in {' or '.join(_SUPPORT_LIBRARIES)}",
        help="the libgcc of GCC 12 or later has every conversion" if "hf" in symbol else "",
    )


def load(artifact: Artifact) -> LoadedCode:
    tables = [symbols_of(code) for code in artifact.objects]
    defined = {"_GLOBAL_OFFSET_TABLE_"}.union(*(table.defined for table in tables))
    for symbol in {ENTRY_SYMBOL}.union(*(table.undefined for table in tables)) - defined:
        _provide(symbol)
    # The global context: the cycle collector might dispose of a private one before the engine.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), Target.current().new_machine())
    for code in artifact.objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return LoadedCode(engine.get_function_address(ENTRY_SYMBOL), engine)
