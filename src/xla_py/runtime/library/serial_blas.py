"""A second instance of SciPy's OpenBLAS, which works on the thread that calls it.

OpenBLAS has one thread count for the whole process. Even `openblas_set_num_threads_local` sets
that, in a pthreads build. A copy of the file has its own count, so the user's SciPy keeps its.
"""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from xla_py.runtime.library.scipy_routines import extension

_PREFIXES = ("scipy_", "")
_PTHREADS = 1


class _SymbolInfo(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def find(routine: str) -> object | None:
    """None if SciPy has another kind of LAPACK, or the system allows no copy."""
    library, prefix = _load()
    return getattr(library, f"{prefix}{routine}_", None)


@functools.cache
def _load() -> tuple[ctypes.CDLL | None, str]:
    process, shared = ctypes.CDLL(None), ctypes.CDLL(extension("cython_lapack").__file__)
    if hasattr(process, "blas_cpu_number"):  # A copy would bind to this global count.
        return None, ""
    for prefix in _PREFIXES:
        threading = getattr(shared, f"{prefix}openblas_get_parallel", None)
        if threading is None or threading() != _PTHREADS:
            continue
        info = _SymbolInfo()
        process.dladdr(threading, ctypes.byref(info))
        try:
            library = _load_copy(Path(os.fsdecode(info.file)))
        except OSError:
            break
        getattr(library, f"{prefix}openblas_set_num_threads")(1)
        if stop_threads := getattr(library, "blas_thread_shutdown_", None):
            stop_threads()
        return library, prefix
    return None, ""


def _load_copy(path: Path) -> ctypes.CDLL:
    # The descriptor stays open: the loader would take a later file of that number for this one.
    descriptor = os.memfd_create("xla_py-serial-blas")
    with open(descriptor, "wb", closefd=False) as copy:
        copy.write(path.read_bytes())
    return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
