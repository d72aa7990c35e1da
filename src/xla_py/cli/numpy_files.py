"""Reads .npy and .npz files: a header first, and the data only if the header fits."""

from __future__ import annotations

import io
import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from xla_py.errors import ArgumentError
from xla_py.hlo.types import Array
from xla_py.interchange.loading import kind_of_file

# What a damaged header or archive raises; a RuntimeError is a password or an unknown compression.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
    *(zipfile.BadZipFile, RuntimeError, zlib.error, lzma.LZMAError),
)

_LONGEST_HEADER = 10_000
"""As in NumPy."""


class Stored(NamedTuple):
    """An array in a file, not yet read."""

    origin: str
    key: str
    """Its name in a .npz file."""
    file: object
    """Equal for the arrays of one archive."""
    open: Callable[[], IO[bytes]]

    def read(self, check: Callable[[np.dtype[Any], tuple[int, ...]], None]) -> Array:
        """`check` sees the type and the sizes before any memory is taken for them."""
        with _reading(self.origin), self.open() as stream:
            dims, is_fortran, dtype = _header(stream)
            check(dtype, dims)
            size = math.prod(dims) * dtype.itemsize
            data = stream.read(size)
            if len(data) < size:
                raise ValueError(f"it is cut short, after {len(data)} of its {size} bytes of data")
            if stream.read(1):  # This also makes an archive compare its checksum.
                raise ValueError("more follows its array, so it may hold several")
            return np.ndarray(dims, dtype, data, order="F" if is_fortran else "C")


def stored_arrays(path: Path, archives: ExitStack) -> list[Stored]:
    """The arrays in a file. They can be read until `archives` closes."""
    with _reading(str(path)):
        piped = None if path.is_file() else path.read_bytes()  # A pipe can be read only once.

        def opener() -> IO[bytes]:
            return path.open("rb") if piped is None else io.BytesIO(piped)

        with opener() as stream:
            start = stream.read(64)
        if not start.startswith(b"PK"):
            _check_magic(start)
            return [Stored(str(path), "", opener, opener)]
        try:
            archive = zipfile.ZipFile(archives.enter_context(opener()))
        except zipfile.BadZipFile:
            raise ValueError("it is an archive that is cut short or damaged") from None
    keys = {member: member.filename.removesuffix(".npy") for member in archive.infolist()}
    return [
        Stored(f"{path}[{key}]", key, archive, partial(archive.open, m)) for m, key in keys.items()
    ]


def _check_magic(start: bytes) -> None:
    if not start:
        raise ValueError("it is empty")
    if not start.startswith(npy.MAGIC_PREFIX):
        kind = kind_of_file(start) or ("text" if start.isascii() else "")
        raise ValueError(f"it is {kind and kind + ', '}not a .npy or .npz file")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    start = stream.read(npy.MAGIC_LEN)
    _check_magic(start)
    is_first_version = npy.read_magic(io.BytesIO(start)) == (1, 0)
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    width = 2 if is_first_version else 4
    length = int.from_bytes(stream.read(width), "little")
    text = stream.read(min(length, _LONGEST_HEADER))
    # NumPy writes f8e5m2 as a float of one byte, which it then cannot read.
    named = text.replace(b"'<f1'", b"[('float8_e5m2', 'V1')]", 1)
    length += len(named) - len(text)
    dims, is_fortran, dtype = read(io.BytesIO(length.to_bytes(width, "little") + named))
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled")
    return dims, is_fortran, dtype


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ArgumentError(
            f"cannot read {origin}: {reason or 'it is cut short'}",
            help="write arrays of numbers with numpy.save or numpy.savez",
        ) from error
