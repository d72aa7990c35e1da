"""Parts that are taken apart, treated alike and interleaved again never part at all.

The two parts of a complex array often are, and so are the channels of an image.
"""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.attributes import SliceDim
from xla_py.hlo.instruction import Instruction
from xla_py.passes.constants import filled, uniform_scalar
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify.slices import same_bits, sliced
from xla_py.passes.simplify.views import reshaped

RULES = RuleSet()

_MAX_PARTS = 4
_MAX_OPS = 24
"""The search stops after so many, which keeps the pass linear."""

_Parts = tuple[Instruction, ...]


@RULES.rule(ops.Concatenate)
def treat_parts_together(node: ops.Concatenate) -> Instruction | None:
    parts = node.operands
    if node.dimension != node.shape.rank - 1 or not node.dims[-1] == len(parts) <= _MAX_PARTS:
        return None
    order = [parts]
    for each in order:
        if (sources := _sources(each)) is None or len(order) > _MAX_OPS:
            return None
        order += sources
    joined: dict[_Parts, Instruction] = {}
    for each in reversed(order):
        if each not in joined:
            joined[each] = _joined(each, [joined[source] for source in _sources(each) or ()])
    return reshaped(joined[parts], node.dims)


def _sources(parts: _Parts) -> list[_Parts] | None:
    """For each operand, its parts; or None if these are not alike."""
    first = parts[0]
    if any(type(part) is not type(first) or part.shape != first.shape for part in parts):
        return None
    if _is_one_number(parts) or _are_columns(parts):
        return []
    is_free = isinstance(first, ops.Reshape | ops.Reverse)
    is_private = all(len(part.users) == 1 for part in parts)
    if not (is_free or (is_private and isinstance(first, ops.Elementwise | ops.Concatenate))):
        return None
    kinds = [(part.attribute_values, [x.dims for x in part.operands]) for part in parts]
    if any(kind != kinds[0] for kind in kinds) or not all(x.dims for x in first.operands):
        return None
    return list(zip(*(part.operands for part in parts), strict=True))


def _is_one_number(parts: _Parts) -> bool:
    first = uniform_scalar(parts[0])
    return bool(first and all(same_bits(first, uniform_scalar(part)) for part in parts))


def _are_columns(parts: _Parts) -> bool:
    """Whether they are all of one array's, in order."""
    first = parts[0]
    return (
        isinstance(first, ops.Slice)
        and first.operand.dims[-1:] == (len(parts),)
        and all(
            isinstance(part, ops.Slice)
            and part.operand is first.operand
            and part.slice == (*first.slice[:-1], SliceDim(i, i + 1))
            for i, part in enumerate(parts)
        )
    )


def _joined(parts: _Parts, operands: Sequence[Instruction]) -> Instruction:
    """With one more dimension, for the parts."""
    first = parts[0]
    dims = (*first.dims, len(parts))
    if operands:
        return first.clone(operands, first.shape.with_dims(dims))
    if scalar := uniform_scalar(first):
        return filled(scalar, dims)
    assert isinstance(first, ops.Slice)
    return reshaped(sliced(first.operand, [*first.slice[:-1], SliceDim(0, len(parts))]), dims)
