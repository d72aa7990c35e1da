"""Loads object code into this process."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from collections.abc import Sequence

from xla_py.errors import ExecutionError, UnsupportedError
from xla_py.runtime.loading.linking import Image

ENTRY_SYMBOL = "xla_py_entry"

_SUPPORT_LIBRARIES = ("libm.so.6", "libgcc_s.so.1")
"""What LLVM calls where a CPU lacks an instruction, such as FMA or a conversion of f16."""

_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class LoadedCode:
    """One mapping, which lasts as long as this object. `address` is the entry function's."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        image = Image(objects, os.uname().machine)
        try:
            self._memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
            base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
            self._memory[:] = image.linked_at(base, _address_of)
            # Linux brings the instruction cache up to date as a page first becomes executable.
            if _protect(base, len(image), mmap.PROT_READ | mmap.PROT_EXEC):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        except OSError as error:
            raise ExecutionError(f"cannot map the compiled code: {error.strerror}") from error
        self.address = base + image.offsets[ENTRY_SYMBOL]


@functools.cache
def _address_of(symbol: str) -> int:
    for library in _SUPPORT_LIBRARIES:
        if function := getattr(ctypes.CDLL(library), symbol, None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise UnsupportedError(
        f"the generated code calls {symbol}, which is not in {' or '.join(_SUPPORT_LIBRARIES)}",
        help="the libgcc of GCC 12 or later has every conversion" if "hf" in symbol else "",
    )
