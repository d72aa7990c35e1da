"""Constants from Python's and NumPy's numbers."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from xla_py.errors import ArgumentError
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.limits import check_python_tuple
from xla_py.hlo.literal import Literal
from xla_py.hlo.types import Array, ElementType, Kind

# The type of a Python number that has no other operand to take one from.
_DEFAULT_TYPES = {
    bool: ElementType.PRED,
    int: ElementType.S32,
    float: ElementType.F32,
    complex: ElementType.C64,
}
_HOLDERS = {bool: Kind.ANY, int: Kind.ANY, float: Kind.INEXACT, complex: Kind.COMPLEX}
_DEFAULT_TYPES_BY_KIND = {np.dtype(python).kind: t for python, t in _DEFAULT_TYPES.items()}


def is_python_number(value: object) -> bool:
    return type(value) in _DEFAULT_TYPES


def default_type(numbers: Iterable[object]) -> ElementType:
    """The type that holds all of these Python numbers."""
    present = set(map(type, numbers))
    return [ElementType.PRED, *(t for python, t in _DEFAULT_TYPES.items() if python in present)][-1]


def constant_node(value: Any, element_type: ElementType | None = None) -> Instruction:
    """NumPy values keep their type, and Python's get a 32-bit one, unless a type is given."""
    if isinstance(value, Literal):  # It may share an array that the caller goes on to change.
        return ops.Constant(literal=copy.deepcopy(value))
    return ops.Constant(literal=Literal(_as_arrays(value, element_type)))


def _as_arrays(value: Any, element_type: ElementType | None) -> Any:
    if isinstance(value, tuple):
        check_python_tuple(value)
        return tuple(_as_arrays(element, element_type) for element in value)
    if is_python_number(value):
        return _scalar(value, element_type or _DEFAULT_TYPES[type(value)])
    try:
        if element_type is None and isinstance(value, list):
            element_type = _DEFAULT_TYPES_BY_KIND.get(np.asarray(value).dtype.kind)
        # A copy, so that the caller may go on to change the array.
        array = np.array(value, element_type and element_type.dtype)
        ElementType.of(array.dtype)
    except (ArgumentError, TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"cannot make a constant of {value!r:.60}: {error}") from None
    return array


def _scalar(number: Any, element_type: ElementType) -> Array:
    kind = element_type.kind
    if kind not in _HOLDERS[type(number)]:
        raise ArgumentError(
            f"{number!r} is not a value of type {element_type}",
            help="convert the other operand with .astype(...) first",
        )
    if kind in Kind.INEXACT:
        with np.errstate(over="ignore"):
            wide = np.array(number, np.complex128 if kind is Kind.COMPLEX else np.float64)
            return wide.astype(element_type.dtype)
    if not lowest(element_type) <= number <= highest(element_type):
        raise ArgumentError(f"{number} is out of range for {element_type}")
    return np.array(number, element_type.dtype)


def float_info(element_type: ElementType) -> Any:
    return ml_dtypes.finfo(element_type.dtype)  # type: ignore[no-untyped-call]


def highest(element_type: ElementType) -> float:
    """The identity of `minimum`."""
    if element_type.kind is Kind.PRED:
        return True
    if element_type.kind in Kind.INTEGER:
        return (1 << element_type.bits - (element_type.kind is Kind.SIGNED)) - 1
    return _extreme(element_type, math.inf, float_info(element_type).max)


def lowest(element_type: ElementType) -> float:
    """The identity of `maximum`."""
    if element_type.kind is Kind.PRED:
        return False
    if element_type.kind in Kind.INTEGER:
        return -(1 << element_type.bits - 1) if element_type.kind is Kind.SIGNED else 0
    return _extreme(element_type, -math.inf, float_info(element_type).min)


def _extreme(element_type: ElementType, infinity: float, finite: Any) -> float:
    has_infinity = np.isinf(np.array(infinity).astype(element_type.dtype))
    return infinity if has_infinity else float(finite)
