"""What an op demands of run-time sizes, as effects that fail the run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from xla_py.hlo import ops, run_time_sizes
from xla_py.hlo.builder import Value, constant
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import ElementType
from xla_py.passes.constants import uniform_number
from xla_py.passes.expand.padded import Padded, either, window_places
from xla_py.passes.expand.run_time import check


def tied(
    node: Instruction, operands: Sequence[Padded], keep: Callable[[Instruction], object]
) -> list[Padded]:
    """The operands, with one size wherever they must agree. The checks go to `keep`."""
    arrays = list(operands)
    for tie in run_time_sizes.ties(node):
        common = doubt = None
        if tie.leader and (d := tie.leader[1]) in (x := arrays[tie.leader[0]]).sizes:
            common, doubt = window_places(x.sizes[d], tie.window), x.is_own.get(d)
        for i, d in tie.places:
            size, is_own = arrays[i].sizes.get(d), arrays[i].is_own.get(d)
            if size is None:
                continue
            if common is None:
                common, doubt = size, is_own
                continue
            if size.node is not common.node:
                fault = run_time_sizes.disagreement(node, (i, d))
                keep(check(_provided(size == common, is_own, doubt), node, fault, size, common))
                common = common.minimum(size)  # One that is not its own is the bound.
            doubt = either([doubt, is_own])
        if common is not None:
            for i, d in tie.places:
                arrays[i] = arrays[i].resized(d, common, doubt)
    return arrays


def _provided(condition: Value, *premises: Value | None) -> Value:
    for premise in premises:
        condition = condition if premise is None else condition | ~premise
    return condition


def size_checks(
    node: Instruction, operands: Sequence[Padded], result: Padded
) -> Iterator[Instruction]:
    """All but those of ties."""
    if run_time_sizes.sets_sizes(node):
        yield from _new_sizes(node, [size.data for size in operands[1:]], result)
    if isinstance(node, ops.Reshape | ops.DynamicReshape) and (x := operands[0]).sizes:
        before, after = _count(x), _count(result)
        holds = _provided(before == after, either(map(x.is_own.get, x.sizes)))
        yield check(holds, node, run_time_sizes.MISCOUNT, before, after)
    elif isinstance(node, ops.DynamicUpdateSlice):
        x, update = operands[:2]
        for d in sorted(x.sizes.keys() & update.sizes):
            length, room = update.sizes[d], x.sizes[d]
            fits = _provided(length <= room, update.is_own.get(d))
            yield check(fits, node, run_time_sizes.OVERHANG.format(d), length, room)
    elif isinstance(node, ops.Scatter):
        x, update = operands[0], operands[-1]
        for d, position in zip(node.window_dims, node.update_window_dims, strict=True):
            if d in x.is_own and position in update.sizes:  # The padding would be scattered too.
                fault = run_time_sizes.disagreement(node, (len(operands) - 1, position))
                sizes = update.sizes[position], x.sizes[d]
                yield check(sizes[0] == sizes[1], node, fault, *sizes)


def _new_sizes(node: Instruction, sizes: list[Value], result: Padded) -> Iterator[Instruction]:
    first = node.dimension if isinstance(node, ops.SetDimensionSize) else 0
    for d, size in enumerate(sizes, first):
        bound = node.dims[d]
        if d in result.sizes:
            fault = f"the size of dimension {d} is not between 0 and {bound}:"
            yield check((size >= 0) & (size <= bound), node, fault, size)
        elif uniform_number(size.node) != bound:
            fault = run_time_sizes.NOT_STATIC.format(d)
            yield check(size == bound, node, fault, size, constant(bound))


def _count(x: Padded) -> Value:
    sizes = (x.size(d).astype(ElementType.S64) for d in range(x.data.rank))
    return math.prod(sizes, start=constant(1, ElementType.S64))
