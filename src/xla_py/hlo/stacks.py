"""The values of several devices as one value, whose arrays have a leading axis of devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_py.errors import UnsupportedError
from xla_py.hlo.shape import Shape


def stacked(values: Sequence[Any]) -> Any:
    """`values` are arrays, tokens or nested tuples, all alike."""
    if isinstance(values[0], tuple | list):
        return tuple(map(stacked, zip(*values, strict=True)))
    if len({np.shape(value) for value in values}) > 1:
        raise UnsupportedError("the devices' arrays have different dynamic sizes")
    return None if values[0] is None else np.stack(values)


def is_stacked(value: Any, shape: Shape, count: int) -> bool:
    """Whether any array of `value` is a stack of `count` of what `shape` describes."""
    if shape.is_tuple:
        parts = value if isinstance(value, tuple | list) else ()
        return any(is_stacked(*pair, count) for pair in zip(parts, shape.elements, strict=False))
    return shape.is_array and np.shape(value) == (count, *shape.dims)


def unstacked(value: Any, shape: Shape, count: int) -> list[Any]:
    """Each device's value. They share an array that is no stack, and what does not fit at all."""
    if not is_stacked(value, shape, count):
        return [value] * count
    if not shape.is_tuple:
        return [np.asarray(value)[i, ...] for i in range(count)]
    if len(value) != len(shape.elements):
        return [value] * count
    parts = [unstacked(*pair, count) for pair in zip(value, shape.elements, strict=True)]
    return list(zip(*parts, strict=True))
