"""An array with dynamic dimensions, as a static array and its true sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.builder import Value, constant, iota, select
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType

Sizes = dict[int, Value]
"""The s32 size of each dynamic dimension."""


def static(shape: Shape) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of(map(static, shape.elements))
    return Shape(shape.element_type, shape.dims, shape.layout)


@dataclass(frozen=True, eq=False)
class Padded:
    """The elements beyond the sizes are garbage, which must never reach one within them."""

    data: Value
    sizes: Sizes = field(default_factory=dict)
    is_own: dict[int, Value] = field(default_factory=dict)
    """Whether a size is the array's own, where that shows only at run time: a loop or a branch may
    have been given a static array. Sizes that are not listed are."""

    @staticmethod
    def of(array: Instruction | Padded) -> Padded:
        return array if isinstance(array, Padded) else Padded(Value(array))

    def size(self, d: int) -> Value:
        return self.sizes[d] if d in self.sizes else constant(self.data.dims[d], ElementType.S32)

    def resized(self, d: int, size: Value, is_own: Value | None = None) -> Padded:
        others = {k: flag for k, flag in self.is_own.items() if k != d}
        return Padded(
            self.data, self.sizes | {d: size}, others if is_own is None else others | {d: is_own}
        )

    def valid(self, dimensions: Iterable[int] | None = None) -> Value | None:
        """Where these dimensions are within their sizes; None if that is everywhere."""
        indices = Shape(ElementType.S32, self.data.dims)
        chosen = self.sizes if dimensions is None else dimensions
        tests = [iota(indices, d) < self.sizes[d] for d in chosen if d in self.sizes]
        return functools.reduce(operator.and_, tests) if tests else None

    def masked(self, fill: Value | int, dimensions: Iterable[int] | None = None) -> Value:
        valid = self.valid(dimensions)
        return self.data if valid is None else select(valid, self.data, fill)


def either(flags: Iterable[Value | None]) -> Value | None:
    """None stands for true."""
    listed = list(flags)
    known = [flag for flag in listed if flag is not None]
    return functools.reduce(operator.or_, known) if len(known) == len(listed) else None


def dilated(size: Value, dilation: int) -> Value:
    return ((size - 1) * dilation + 1).maximum(0)


def window_places(size: Value, w: WindowDim) -> Value:
    if w == WindowDim(1):
        return size
    extent = (w.size - 1) * w.window_dilation + 1
    slack = dilated(size, w.base_dilation) + (w.pad_low + w.pad_high - extent)
    return (slack + w.stride).maximum(0) / w.stride
