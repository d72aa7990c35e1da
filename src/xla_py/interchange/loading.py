"""`xla_py.load`: reads a program in whichever form its first bytes show."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from xla_py import jax
from xla_py.errors import ArgumentError, ParseError
from xla_py.hlo.module import Module
from xla_py.hlo.parser import parse_hlo, parse_shape
from xla_py.hlo.shape import Shape
from xla_py.support.files import user_path

_BYTECODE = b"ML\xefR"
_MLIR_TEXT = re.compile(
    rb"(?:\s++|//[^\n]*+)*+(?:module\s*+(?:@|attributes\b|\{\s*+(?://|func\.|sdy\.))"
    rb'|func\.func\s|#loc|"builtin\.module")'
)
_PROTO = re.compile(rb"\n.{0,4096}?[\x00-\x08]", re.DOTALL)
_OTHER_FILES = {
    rb"\x93NUMPY": "a NumPy array",
    rb"PK\x03\x04": "a zip archive, such as an .npz file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x1f\x8b": "compressed with gzip",
    rb"BZh\d1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"\x7fELF": "machine code",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"%PDF-": "a PDF document",
    rb"\xff\xfe|\xfe\xff|\0?(?:[\s -~]\0){4}": "UTF-16 or UTF-32 text",
}
_FORMS = "HLO text in UTF-8, an HLO proto, StableHLO, or a serialized jax.export.Exported"


def load(path: str | os.PathLike[str], shapes: Sequence[Shape | str] | None = None) -> Module:
    """The verified module in a file.

    It may hold HLO text or, with the `jax` extra, an HLO proto, StableHLO text or bytecode, or a
    serialized `jax.export.Exported`. If the last has symbolic sizes, `shapes` must give each
    argument's shape, such as `"f32[8,4]"`.
    """
    try:
        contents = user_path(path).read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    return load_bytes(contents, os.fspath(path), shapes)


def kind_of_file(start: bytes) -> str:
    """What a file that starts so is, if it is one of the common kinds that are no program."""
    return next((kind for magic, kind in _OTHER_FILES.items() if re.match(magic, start)), "")


def load_bytes(contents: bytes, name: str, shapes: Sequence[Shape | str] | None = None) -> Module:
    if kind := kind_of_file(contents):
        raise ParseError(f"{name} is {kind}, not a program", help=f"give {_FORMS}")
    if contents.find(_BYTECODE) > 0:  # An artifact has no mark of its own, but it holds bytecode.
        jax.require(f"reading {name}, a jax.export artifact,", "flatbuffers")
        from xla_py.jax.conversion import module_of_exported

        return module_of_exported(contents, name, None if shapes is None else _parsed(shapes))
    if shapes is not None:
        raise ArgumentError(f"shapes are only for jax.export artifacts, and {name} is not one")
    if contents.startswith(_BYTECODE) or _MLIR_TEXT.match(contents):
        jax.require(f"reading {name}, which is StableHLO,")
        from xla_py.jax.conversion import module_of_stablehlo

        return module_of_stablehlo(contents, name)
    if _PROTO.match(contents):
        jax.require(f"reading {name}, an HLO proto,")
        from xla_py.jax.conversion import module_of_proto

        return module_of_proto(contents, name)
    try:
        return parse_hlo(contents.decode(), name)
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise ParseError(
            f"{name} is not UTF-8 text: line {line} has the byte {contents[error.start]:#x}",
            help=f"give {_FORMS}",
        ) from None


def _parsed(shapes: Sequence[Shape | str]) -> list[Shape]:
    if isinstance(shapes, str) or not all(isinstance(shape, Shape | str) for shape in shapes):
        raise ArgumentError(f'shapes must be a list such as ["f32[8,4]"], not {shapes!r}')
    return [parse_shape(shape) if isinstance(shape, str) else shape for shape in shapes]
