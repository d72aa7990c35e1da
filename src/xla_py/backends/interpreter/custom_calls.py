"""Finds what a custom call means: one of XLA's own targets, LAPACK, or a user's function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xla_py.backends.binding import bind_custom_call
from xla_py.hlo import ops
from xla_py.hlo.ops.base import blank
from xla_py.hlo.ops.checks import compatible
from xla_py.hlo.ops.dynamic import checked_size
from xla_py.hlo.ops.targets import ALLOCATIONS, MARKERS, math_op
from xla_py.hlo.reference import windows
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array
from xla_py.runtime.call_site import CallSite
from xla_py.runtime.seat import Seat

Function = Callable[..., Any]
Sites = dict[ops.CustomCall, CallSite]
"""The calls that are bound. An executable keeps them, and so their targets and their state."""


def function_of(node: ops.CustomCall, sites: Sites, seat: Seat | None = None) -> Function:
    """The call as a function of its operands' values."""
    target = node.custom_call_target
    if target in _BUILT_IN:
        return _BUILT_IN[target](node)
    if op := math_op(node):
        return op.evaluate
    if target.endswith("_ffi"):
        from xla_py.backends.interpreter import lapack

        if target in lapack.TARGETS:
            results = node.shape.elements or (node.shape,)
            if not all(shape.is_array for shape in (*_operand_shapes(node).elements, *results)):
                node.fail(f'"{target}" takes and gives only arrays')
            return partial(lapack.call, node)
    if node not in sites:
        sites[node] = bind_custom_call(node, _BUILT_IN)
    return sites[node].as_function(seat)


def _operand_shapes(node: ops.CustomCall) -> Shape:
    return Shape.tuple_of(operand.shape for operand in node.operands)


def _marker(node: ops.CustomCall) -> Function:
    together = _operand_shapes(node)
    if node.operands and compatible(node.operand.shape, node.shape):
        return lambda *operands: operands[0]
    if node.shape.is_tuple and (not node.shape.elements or compatible(together, node.shape)):
        return lambda *operands: operands[: len(node.shape.elements)]
    node.unsupported(
        f'"{node.custom_call_target}" turns {together} into {node.shape}, '
        "which takes several devices"
    )


def _allocate(node: ops.CustomCall) -> Function:
    return lambda *operands: blank(node.shape)


def _top_k(node: ops.CustomCall) -> Function:
    return ops.Topk(node.operand, k=node.shape.elements[0].dims[-1]).evaluate


def _slice_to_dynamic(node: ops.CustomCall) -> Function:
    def slice_to_dynamic(x: Array, *sizes: Array) -> Array:
        limits = [checked_size(node, *pair) for pair in zip(sizes, node.dims, strict=True)]
        return windows.resized(x, limits)

    return slice_to_dynamic


def _pad_to_static(node: ops.CustomCall) -> Function:
    def pad_to_static(x: Array) -> Any:
        padded = windows.resized(x, node.operand.dims)
        return padded, *(np.asarray(size, np.int32) for size in x.shape)

    return pad_to_static


_BUILT_IN: dict[str, Callable[[ops.CustomCall], Function]] = {
    **dict.fromkeys(ALLOCATIONS, _allocate),
    "PadToStatic": _pad_to_static,
    "SliceToDynamic": _slice_to_dynamic,
    "TopK": _top_k,
} | dict.fromkeys(MARKERS, _marker)
