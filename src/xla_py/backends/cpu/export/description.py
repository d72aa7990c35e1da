"""All that the runtime must know of a model, as LLVM data laid out as in `csrc/export/model.h`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from xla_py.backends.binding import describe_custom_call
from xla_py.backends.cpu.artifact import Artifact
from xla_py.backends.cpu.export.interface import Interface, Leaf
from xla_py.backends.cpu.features import FEATURES
from xla_py.backends.cpu.target import Target
from xla_py.errors import ParseError
from xla_py.hlo import ops
from xla_py.runtime import custom_calls, ffi_attributes
from xla_py.runtime.call_site import TYPED_FFI, BufferType
from xla_py.runtime.library.lapack import symbols_of
from xla_py.runtime.loading.jit import ENTRY_SYMBOL
from xla_py.runtime.specs import TupleSpec

USER_TARGETS_SYMBOL = "xla_py_user_targets"

Field: TypeAlias = "int | str | bytes | list[Field] | tuple[Field, ...]"
"""An integer or a global's address takes eight bytes, bytes and lists are spans, a tuple is a
struct."""


@dataclass(frozen=True)
class Imports:
    """What the library calls but does not contain."""

    routines: tuple[tuple[str, str], ...]
    """Of LAPACK and BLAS, each after the symbol by which the runtime looks it up."""
    targets: tuple[str, ...]

    @staticmethod
    def of(artifact: Artifact) -> Imports:
        names = {node.custom_call_target for node in artifact.call_sites}
        builtins = set(filter(_is_builtin, names))
        routines = sorted({pair for name in builtins for pair in symbols_of(name).items()})
        return Imports(tuple(routines), tuple(sorted(names - builtins)))


def describe(artifact: Artifact, interface: Interface, imports: Imports, target: Target) -> str:
    data = _Data(target.triple)
    known = FEATURES[target.architecture]
    model: Field = (
        data.function(ENTRY_SYMBOL),
        artifact.arena_bytes,
        artifact.worker_bytes,
        target.cpu.encode(),
        [(name.encode(), *known[name]) for name in target.extensions],
        list(map(_leaf, interface.arguments)),
        list(map(_leaf, interface.results)),
        [data.blob(constant.tobytes(), alignment=64) for constant in artifact.constants],
        list(map(_site, artifact.call_sites)),
        [(symbol.encode(), data.function(f"{name}_")) for symbol, name in imports.routines],
        data.function(USER_TARGETS_SYMBOL) if imports.targets else 0,
    )
    data.lines.append(f"@xla_py_model = constant {data.struct([model])}")
    return "\n".join(data.lines)


def _is_builtin(name: str) -> bool:
    return isinstance(custom_calls.find_target(name), custom_calls.BuiltinTarget)


def _leaf(leaf: Leaf) -> Field:
    return leaf.identifier.encode(), leaf.alignment, leaf.shape.nbytes if leaf.alignment else 0


def _site(node: ops.CustomCall) -> Field:
    name, call = node.custom_call_target, describe_custom_call(node)
    is_typed = call.api_version == TYPED_FFI
    if callable(custom_calls.find_target(name)):
        node.unsupported(
            f'the target "{name}" is a Python function, which an exported library cannot call',
            "write it in C or C++",
        )
    if _is_builtin(name) and not is_typed:
        node.unsupported("this target needs api_version=API_VERSION_TYPED_FFI")
    try:
        attributes = ffi_attributes.parse(call.backend_config) if is_typed else {}
    except ParseError as error:
        node.unsupported(f"backend_config is not an MLIR dictionary: {error.message}")
    return (
        name.encode(errors="surrogateescape"),
        _is_builtin(name),
        call.api_version,
        isinstance(call.result, TupleSpec),
        *map(_buffers, call.buffer_types()),
        b"" if is_typed else call.backend_config.encode(errors="surrogateescape"),
        ffi_attributes.to_native(attributes, _attribute),
    )


def _attribute(*fields: Any) -> Field:
    return fields


def _buffers(types: list[BufferType]) -> Field:
    return [(dtype, [*dims]) for dtype, dims in types]


class _Data:
    def __init__(self, triple: str) -> None:
        self.lines = [f'target triple = "{triple}"']

    def function(self, name: str) -> str:
        if (declaration := f"declare void @{name}()") not in self.lines:
            self.lines.append(declaration)
        return f"@{name}"

    def blob(self, data: bytes, alignment: int = 1) -> str:
        escaped = "\\" + data.hex("\\") if data else ""
        return self._global(f'[{len(data)} x i8] c"{escaped}", align {alignment}')

    def struct(self, fields: Iterable[Field]) -> str:
        words = [word for field in fields for word in self._words(field)]
        return f"{{{', '.join(word[:3] for word in words)}}} {{{', '.join(words)}}}"

    def _words(self, field: Field) -> list[str]:
        if isinstance(field, tuple):
            return [word for part in field for word in self._words(part)]
        if isinstance(field, bytes | list):
            start = (
                self.blob(field) if isinstance(field, bytes) else self._global(self.struct(field))
            )
            return [f"ptr {start}", f"i64 {len(field)}"]
        return [f"ptr {field}" if isinstance(field, str) else f"i64 {field:d}"]

    def _global(self, value: str) -> str:
        name = f"@data{len(self.lines)}"
        self.lines.append(f"{name} = private constant {value}")
        return name
