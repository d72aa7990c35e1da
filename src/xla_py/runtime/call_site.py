"""One custom call bound to its target: the `XlaPyCallSite` that generated code invokes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from xla_py.errors import ExecutionError, Location, UnsupportedError
from xla_py.runtime import _host, _native, ffi_attributes
from xla_py.runtime.custom_calls import BuiltinTarget, NativeTarget, Target
from xla_py.runtime.seat import Seat
from xla_py.runtime.specs import ArraySpec, Spec, TokenSpec, TupleSpec, leaves

UNIFIED, TYPED_FFI = 3, 4
_TOKEN_TYPE = (17, ())

BufferType = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class CallDescription:
    """What a target needs to know of a custom-call instruction."""

    label: str
    """Begins every error message."""
    operands: tuple[Spec, ...]
    result: Spec
    api_version: int
    backend_config: str
    aliases: Mapping[int, int]
    """Result leaf to the operand leaf that is the same buffer."""
    location: Location | None = None

    def buffer_types(self) -> tuple[list[BufferType], list[BufferType]]:
        """Of the operands' leaves, and of the result's."""
        operands, results = leaves(self.operands), leaves([self.result])
        return list(map(_buffer_type, operands)), list(map(_buffer_type, results))


class CallSite:
    def __init__(self, target: Target, call: CallDescription, packs: bool = True) -> None:
        """`packs` is false if the buffers are not in host memory, and so the caller packs them."""
        self._target, self.description = target, call
        self._python: _PythonTarget | None = None
        typed = call.api_version == TYPED_FFI
        operands, results = call.buffer_types()
        opaque = call.backend_config.encode(errors="surrogateescape")
        attributes = ffi_attributes.parse(call.backend_config) if typed else {}
        if not isinstance(target, NativeTarget | BuiltinTarget):
            keywords = {"opaque": opaque} if call.api_version == UNIFIED else attributes
            self._python = _PythonTarget(target, call, keywords)
            self._bound = _host.bind_python(self._python, len(operands) + len(results))
        elif typed:
            try:
                self._bound = _host.bind_typed(
                    target.stages if isinstance(target, NativeTarget) else target.name,
                    operands,
                    results,
                    ffi_attributes.to_native(attributes),
                )
            except RuntimeError as error:
                reason, code = error.args
                message = f"its handler failed to instantiate: {reason.decode(errors='replace')}"
                raise UnsupportedError(message, code=code) from None
        elif isinstance(target, NativeTarget):
            is_tuple = isinstance(call.result, TupleSpec)
            self._bound = _host.bind_untyped(
                target.address, call.api_version, len(operands), is_tuple, opaque
            )
        else:
            raise UnsupportedError("this target needs api_version=API_VERSION_TYPED_FFI")
        if packs and isinstance(target, NativeTarget):
            self._bound = _host.with_packing(self._bound, operands, results)
        self.address = self._bound.address
        self.is_python = self._python is not None

    def as_function(self, seat: Seat | None = None) -> Callable[..., Any]:
        """The call as a function of NumPy arrays, which it leaves unchanged."""
        call = self.description
        program = _native.Program(
            _native.CALL_ONLY_SITE,
            call.operands,
            call.result,
            call_sites=[self],
            donations=call.aliases,
            loops=False,
        )
        ordinal = seat.device if seat else 0
        # A donated array is copied if it is read-only.
        return lambda *operands: program.run_at(seat, _read_only(operands), ordinal)

    def raise_failure(self, message: str, code: int = 0) -> NoReturn:
        """Raises for the failure that this site just reported on this thread."""
        cause = self._python.take_exception() if self._python else None
        if cause is not None:
            if not isinstance(cause, Exception):
                raise cause  # Such as KeyboardInterrupt, which nobody should have to unwrap.
            message = f"{type(cause).__name__}: {cause}"
        raise ExecutionError(
            f"{self.description.label} failed: {message}", self.description.location, code=code
        ) from cause


class _PythonTarget:
    """Calls `function(out, *operands, **keywords)` on views of the call's buffers."""

    def __init__(
        self, function: Callable[..., object], call: CallDescription, keywords: dict[str, Any]
    ) -> None:
        self._function, self.description, self._keywords = function, call, keywords
        self.exceptions: dict[int, BaseException] = {}
        """By thread. `_host.cc` puts them here."""

    def __call__(self, addresses: list[int], owner: object) -> None:
        remaining = iter(addresses)
        operands = tuple(_view(spec, remaining, owner) for spec in self.description.operands)
        out = _view(self.description.result, remaining, owner)
        returned = self._function(out, *_read_only(operands), **self._keywords)
        if not _is_within(returned, out):
            raise TypeError("the target returned an array; it must write into `out` instead")

    def take_exception(self) -> BaseException | None:
        return self.exceptions.pop(threading.get_ident(), None)


def _buffer_type(spec: ArraySpec | TokenSpec) -> BufferType:
    return (spec.type_number, spec.dims) if isinstance(spec, ArraySpec) else _TOKEN_TYPE


def _view(spec: Spec, addresses: Iterator[int], owner: object) -> Any:
    if isinstance(spec, TupleSpec):
        return tuple(_view(element, addresses, owner) for element in spec.elements)
    address = next(addresses)
    return _native.view(address, spec, owner) if isinstance(spec, ArraySpec) else None


def _read_only(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_read_only, value))
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _is_within(returned: object, out: Any) -> bool:
    """Whether every array in `returned` is part of `out`, as `np.add(x, y, out=out)` gives."""
    if isinstance(returned, tuple):
        return all(_is_within(element, out) for element in returned)
    if not isinstance(returned, np.ndarray | np.generic) or returned.size == 0:
        return True
    if isinstance(out, tuple):
        return any(_is_within(returned, element) for element in out)
    return out is not None and np.may_share_memory(returned, out)
