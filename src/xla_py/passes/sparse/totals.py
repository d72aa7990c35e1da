"""Adds mostly zero arrays to a loop's total in place.

Away from the patches, such an addition is still not quite nothing: adding 0 turns -0 into 0, and a
zero that was scaled by infinity is NaN. So the whole array is added to after all, but in a branch
that runs only when that could change it. For -0, a flag says whether the total may still hold any.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.builder import control
from xla_py.hlo.builder.value import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.reduction import is_sum
from xla_py.hlo.types import ElementType, Kind
from xla_py.machine import Machine
from xla_py.passes.constants import constant, uniform_number
from xla_py.passes.loops.state import Loop, read_index
from xla_py.passes.sparse.places import history, place_of, read
from xla_py.passes.sparse.sinking import Patch, is_spread, patched, patches_of, spread_sources

_Flag = Value | bool


def add_in_place(loop: Loop, machine: Machine) -> bool:
    changed = False
    for carry in range(len(loop.nexts)):
        links = _links(loop, carry, machine)
        if any(isinstance(link, ops.Elementwise) for link in links):
            _rewrite(loop, carry, links, machine)
            changed = True
    return changed


def _links(loop: Loop, carry: int, machine: Machine) -> list[Instruction]:
    """The updates and sparse additions that make a carry's next value, if nothing else does."""
    links, node = [], loop.nexts[carry]
    type = node.element_type
    is_narrow = type.kind is Kind.FLOAT and type.bits < 16
    if not node.shape.is_array or is_narrow or type.kind is Kind.COMPLEX:
        return []  # Some narrow floats have no zero, or no -0; a complex number has two.
    while read_index(node, loop.states[1]) != carry:
        links.append(node)
        if (side := _sparse_side(node, machine)) is not None:
            node = node.operands[1 - side]
        elif isinstance(node, ops.DynamicUpdateSlice | ops.Scatter) and place_of(node, machine):
            node = node.operands[0]
        else:
            return []
    return links[::-1]


def _sparse_side(node: Instruction, machine: Machine) -> int | None:
    """Which operand of an addition or subtraction is likely to be zero but for some patches."""
    sides = (1, 0) if isinstance(node, ops.Add) else (1,) if isinstance(node, ops.Subtract) else ()
    for side in sides:
        *updates, (base, _) = history(node.operands[side], machine)
        if updates and is_spread(base, machine) and _has_a_zero_factor(base):
            return side
    return None


def _has_a_zero_factor(base: Instruction) -> bool:
    return any(uniform_number(source) == 0 for source in spread_sources(base))


def _rewrite(loop: Loop, carry: int, links: Sequence[Instruction], machine: Machine) -> None:
    init = uniform_number(loop.inits[carry])
    starts_clean = init is not None and not _is_negative_zero(init)
    is_float = links[0].element_type.kind is Kind.FLOAT
    dirty: _Flag = False
    flag = None
    if is_float and not (starts_clean and all(map(_keeps_clean, links))):
        flag = loop.add_carry(constant(not starts_clean, ElementType.PRED))
        dirty = Value(flag)
    for link in links:
        if (side := _sparse_side(link, machine)) is not None:
            new, dirty = _added(link, side, dirty, machine)
            loop.body.replace(link, new.node)
        elif flag and not _keeps_clean(link) and (place := place_of(link, machine)):
            dirty |= _has_negative_zero(read(place, link, machine, link.operands[0]))
    if flag:
        assert isinstance(dirty, Value)
        loop.set_next(len(loop.nexts) - 1, dirty.node)


def _keeps_clean(link: Instruction) -> bool:
    """A sum is -0 only if all its terms are."""
    if isinstance(link, ops.Elementwise):
        return True
    if isinstance(link, ops.Scatter) and link.to_apply.root is not link.to_apply.parameters[1]:
        return is_sum(link.to_apply)
    number = uniform_number(link.operands[-1 if isinstance(link, ops.Scatter) else 1])
    return number is not None and not _is_negative_zero(number)


def _added(link: Instruction, side: int, dirty: _Flag, machine: Machine) -> tuple[Value, _Flag]:
    """The same sum, and whether it may hold -0."""
    past = list(history(link.operands[side], machine))
    patches = patches_of(link, (place for _, place in past), link.operands[1 - side], machine)
    total = Value(patched(link.operands[1 - side], patches))
    zeros = Value(past[-1][0])
    if isinstance(link, ops.Subtract):
        zeros = -zeros
    sample = _sample(zeros.node)
    needs_all: _Flag = False if uniform_number(past[-1][0]) == 0 else (sample != 0).any()
    if isinstance(dirty, Value):
        is_negative = _is_negative_zero_in(sample)
        needs_all = dirty & ~is_negative.all() | needs_all
        left = (_has_negative_zero(values) for _, values in patches)
        dirty &= reduce(operator.or_, left, is_negative.any())
    if isinstance(needs_all, Value):
        total = _completed(needs_all, total, sample, patches)
    return total, dirty


def _sample(spread: Instruction) -> Value:
    """Its distinct values: one element along each dimension in which it does not vary."""
    sources = [x for x in spread_sources(spread) if isinstance(x, ops.Broadcast)]
    varying = {d for source in sources for d in source.dimensions}
    return Value(spread).slice(
        (0, size if d in varying else 1) for d, size in enumerate(spread.dims)
    )


def _completed(is_needed: Value, total: Value, addend: Value, patches: Sequence[Patch]) -> Value:
    """Adds to every element, and then writes the patches again."""
    parts = list(dict.fromkeys(x for place, values in patches for x in (*place.indices, values)))

    def complete(total: Value, addend: Value, *given: Value) -> Value:
        inner = {part: value.node for part, value in zip(parts, given, strict=True)}
        again = [
            (place._replace(indices=tuple(inner[x] for x in place.indices)), inner[values])  # type: ignore[arg-type]
            for place, values in patches
        ]
        return Value(patched((total + addend).node, again))

    branches = complete, lambda total, *_: total
    return control.conditional(is_needed, branches, total, addend, *map(Value, parts))


def _is_negative_zero(number: float) -> bool:
    return number == 0 and bool(np.signbit(number))


def _is_negative_zero_in(values: Value) -> Value:
    bits = values.element_type.bits
    return values.view(ElementType.of(f"u{bits}")) == 1 << bits - 1


def _has_negative_zero(values: Instruction) -> Value:
    return _is_negative_zero_in(Value(values)).any()
