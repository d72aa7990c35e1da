"""Run-time sizes in the interpreter, where an array always has its true size."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np

from xla_py.errors import ExecutionError
from xla_py.hlo import ops, run_time_sizes
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.dynamic import checked_size
from xla_py.hlo.ops.targets import MARKERS
from xla_py.hlo.reference import windows
from xla_py.hlo.run_time_sizes import Tie
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array

_PASSING = (ops.Identity, ops.Tuple, ops.While, ops.Conditional, ops.Call, ops.Fusion)
_READING_WINDOWS = (ops.Slice, ops.DynamicSlice, ops.Gather)


class _Sized(np.ndarray[Any, Any]):
    """An array that says which dimensions have a size of their own, since one may be its bound."""

    sized: Collection[int] = ()


def marked(argument: Any, shape: Shape) -> Any:
    """An argument has a size of its own wherever its parameter is written `<=`."""
    if shape.is_tuple:
        return tuple(map(marked, argument, shape.elements))
    return _with_own_sizes(argument, shape.dynamic)


def _with_own_sizes(x: Array, dimensions: Collection[int]) -> Array:
    if not dimensions:
        return x
    view = x.view(_Sized)
    view.sized = dimensions
    return view


def minding_sizes(node: Instruction, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which knows plain arrays, for operands that may have sizes of their own."""
    if isinstance(node, _PASSING) or getattr(node, "custom_call_target", "") in MARKERS:
        return function
    sets_sizes = run_time_sizes.sets_sizes(node)

    def run(*operands: Any) -> Any:
        if not (sets_sizes or _Sized in map(type, operands)):
            return function(*operands)
        sized = [set(getattr(x, "sized", ())) for x in operands]
        arrays = [np.asarray(x) if type(x) is _Sized else x for x in operands]
        for tie in run_time_sizes.ties(node):
            _settle(node, tie, arrays, sized)
        if isinstance(node, ops.Scatter):
            _fit_windows(node, arrays, sized)
        _check_operands(node, arrays, sized)
        result, dimensions = function(*arrays), run_time_sizes.sized_dims(node, sized)
        if isinstance(node, _READING_WINDOWS):
            result = windows.resized(result, node.dims, but=dimensions[0])
        return _each_with_own_sizes(result, dimensions[::-1])

    return run


def _fail(node: Instruction, fault: str, *sizes: int) -> NoReturn:
    message = f"{node.opcode} {node.name}: {fault} {' and '.join(map(str, sizes))}"
    raise ExecutionError(message, node.location)


def _settle(node: Instruction, tie: Tie, arrays: list[Array], sized: list[set[int]]) -> None:
    """Cuts the tied dimensions that have no size of their own to that of the others."""
    common = None
    if tie.leader and tie.leader[1] in sized[tie.leader[0]]:
        i, d = tie.leader
        common = windows.places_along(arrays[i].shape[d], tie.window)
    for i, d in tie.places:
        if d in sized[i]:
            size = arrays[i].shape[d]
            if common not in (None, size):
                _fail(node, run_time_sizes.disagreement(node, (i, d)), size, common)
            common = size
    for i, d in tie.places if common is not None else ():
        arrays[i] = _shortened(arrays[i], d, common)
        sized[i].add(d)


def _shortened(x: Array, d: int, size: int | None) -> Array:
    return x[(slice(None),) * d + (slice(size),)]


def _fit_windows(node: ops.Scatter, arrays: list[Array], sized: Sequence[set[int]]) -> None:
    """Where no index moves a window, it is cut to the operand, as a static update always is."""
    for d, position in zip(node.window_dims, node.update_window_dims, strict=True):
        length, room = arrays[-1].shape[position], arrays[0].shape[d]
        if length > room and d not in node.scatter_dims_to_operand_dims:
            if position in sized[-1]:
                _fail(node, run_time_sizes.OVERHANG.format(d), length, room)
            count = len(node.updates)
            arrays[-count:] = [_shortened(update, position, room) for update in arrays[-count:]]


def _check_operands(node: Instruction, arrays: Sequence[Array], sized: Sequence[set[int]]) -> None:
    if isinstance(node, ops.DynamicUpdateSlice):
        for d in sorted(sized[1]):
            if (length := arrays[1].shape[d]) > (room := arrays[0].shape[d]):
                _fail(node, run_time_sizes.OVERHANG.format(d), length, room)
    elif isinstance(node, ops.Reshape):
        if (count := math.prod(node.true_dims(arrays[0].shape))) != arrays[0].size:
            _fail(node, run_time_sizes.MISCOUNT, arrays[0].size, count)
    elif run_time_sizes.sets_sizes(node) and not isinstance(node, ops.SetDimensionSize):
        dims = [checked_size(node, *pair) for pair in zip(arrays[1:], node.dims, strict=True)]
        for d, bound in enumerate(node.dims):
            if d not in node.shape.dynamic and dims[d] != bound:
                _fail(node, run_time_sizes.NOT_STATIC.format(d), dims[d], bound)
        if isinstance(node, ops.DynamicReshape) and sized[0] and math.prod(dims) != arrays[0].size:
            _fail(node, run_time_sizes.MISCOUNT, arrays[0].size, math.prod(dims))


def _each_with_own_sizes(value: Any, last_first: list[set[int]]) -> Any:
    if isinstance(value, tuple):
        return tuple([_each_with_own_sizes(element, last_first) for element in value])
    return _with_own_sizes(value, last_first.pop())
