"""Values on their way into and out of the interpreter."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_py.errors import ArgumentError
from xla_py.hlo.literal import Literal
from xla_py.hlo.reference import windows
from xla_py.hlo.shape import UNBOUNDED, Shape


def as_argument(value: Any, shape: Shape, name: str) -> Any:
    """`value` as arrays and tuples, checked against `shape`."""
    if isinstance(value, Literal):
        value = value.value
    if shape.is_tuple:
        if not isinstance(value, tuple | list) or len(value) != len(shape.elements):
            raise ArgumentError(f"{name} needs a tuple of {len(shape.elements)}: {shape}")
        return tuple(
            as_argument(value[i], element, f"element {i} of {name}")
            for i, element in enumerate(shape.elements)
        )
    if not shape.is_array:
        return None
    array = np.asarray(value)
    fits = array.ndim == shape.rank and all(
        size == bound or bound == UNBOUNDED or (size < bound and d in shape.dynamic)
        for d, (size, bound) in enumerate(zip(array.shape, shape.dims, strict=True))
    )
    if not fits or array.dtype != shape.element_type.dtype:
        raise ArgumentError(
            f"{name} is {shape.without_layouts()}, but got {array.dtype}{list(array.shape)}"
        )
    return array


def as_result(value: Any, shape: Shape) -> Any:
    """A copy of `value` in the layouts of `shape`, sharing nothing with arguments or constants."""
    if shape.is_tuple:
        return tuple(map(as_result, value, shape.elements))
    if not shape.is_array:
        return None
    value = windows.resized(value, shape.dims, but=shape.dynamic)  # It may be written static.
    order = shape.minor_to_major[::-1]
    return np.array(value.transpose(order), order="C").transpose(np.argsort(order).tolist())
