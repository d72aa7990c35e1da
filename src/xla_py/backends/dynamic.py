"""Dynamic dimensions at a module's boundary: arguments are padded, and results trimmed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xla_py.backends.executable import Executable
from xla_py.errors import ArgumentError
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.passes.expand.dynamic import is_dynamic, remove_dynamic_dimensions
from xla_py.runtime._native import Cancellation
from xla_py.runtime.environment import computing
from xla_py.runtime.specs import ArraySpec, Spec, TupleSpec, check_count


def has_dynamic_boundary(module: Module) -> bool:
    parameters, result = module.signature
    return any(map(is_dynamic, (*parameters, result)))


class DynamicExecutable(Executable):
    """Takes and gives arrays of their true sizes, around code that works on their bounds."""

    def __init__(self, module: Module, compile_static: Callable[[Module], Executable]) -> None:
        super().__init__(module)
        remove_dynamic_dimensions(module)
        self._static = compile_static(module)
        self.backend = self._static.backend

    def run(
        self, args: Sequence[Any], device_ordinal: int = 0, cancellation: Cancellation | None = None
    ) -> Any:
        check_count(self._parameter_specs, args)
        padded = list(map(_padded, args, self.signature.parameters, self._parameter_specs))
        result = self._static.run(padded, device_ordinal, cancellation)
        return _trimmed(result, self.signature.result)

    def _temp_bytes(self) -> int:
        return self._static.memory.temp_bytes


def _padded(value: Any, shape: Shape, spec: Spec) -> Any:
    if isinstance(spec, TupleSpec):
        return tuple(map(_padded, spec.unpack(value), shape.elements, spec.elements))
    if not shape.dynamic:
        return value
    assert isinstance(spec, ArraySpec)
    array = np.asarray(value)
    fits = array.ndim == shape.rank and all(
        size <= bound if d in shape.dynamic else size == bound
        for d, (size, bound) in enumerate(zip(array.shape, shape.dims, strict=True))
    )
    if not fits or array.dtype.newbyteorder("=") != spec.dtype:
        raise ArgumentError(
            f"{spec.role} must be {shape.without_layouts()}, "
            f"but got an array of dtype {array.dtype} and shape {array.shape}"
        )
    sizes = [np.int32(array.shape[d]) for d in shape.dynamic]
    if array.shape == shape.dims:
        return array, *sizes
    with computing():
        whole = np.zeros(shape.dims, spec.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole, *sizes


def _trimmed(value: Any, shape: Shape) -> Any:
    if shape.is_tuple:
        return tuple(map(_trimmed, value, shape.elements))
    if not shape.dynamic:
        return value
    array, *sizes = map(np.asarray, value)
    limits = dict(zip(shape.dynamic, map(int, sizes), strict=True))
    return array[tuple(slice(limits.get(d)) for d in range(shape.rank))].copy(order="K")
