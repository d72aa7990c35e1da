"""SciPy's compiled BLAS and LAPACK, without the import of `scipy.linalg`: ten times as long."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType


@functools.cache
def extension(name: str) -> ModuleType:
    """`cython_blas` or `cython_lapack`."""
    import scipy

    full_name = f"scipy.linalg.{name}"
    spec = PathFinder.find_spec(
        full_name, [os.path.join(path, "linalg") for path in scipy.__path__]
    )
    if "scipy.linalg" in sys.modules or not spec or not spec.loader:
        return importlib.import_module(full_name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Cython enters it there, and a later import would then not make it an attribute of its package.
    sys.modules.pop(full_name, None)
    return module
