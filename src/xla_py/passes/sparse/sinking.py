"""Elementwise ops whose result is, but for a few patches, an array that is there already."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.machine import Machine
from xla_py.passes.sparse.places import MAX_PATCHES, Place, history, is_same, read

Patch = tuple[Place, Instruction]


def sink(node: Instruction, machine: Machine) -> Instruction | None:
    pasts = [list(history(operand, machine)) for operand in node.operands]
    if all(len(past) == 1 for past in pasts):
        return None
    if all(is_spread(past[-1][0], machine) for past in pasts):
        is_fusible = all(isinstance(x, ops.Pad) for past in pasts for x, _ in past[:-1])
        if is_fusible and not isinstance(node, ops.Add):
            return None  # Unlike an update, a pad is not stored; but sums of them go into totals.
        base = node.clone([past[-1][0] for past in pasts])
        places = [place for past in pasts for _, place in past]
    elif isinstance(node, ops.Select):
        first, second = ([array for array, _ in past] for past in pasts[1:])
        if not (common := next((array for array in first if array in second), None)):
            return None
        since = (*pasts[1][: first.index(common)], *pasts[2][: second.index(common)])
        base, places = common, [place for _, place in since]
    else:
        return None
    patches = patches_of(node, places, base, machine)
    return patched(base, patches) if len(patches) <= MAX_PATCHES else None


def is_spread(node: Instruction, machine: Machine) -> bool:
    """Whether it is a broadcast of far fewer values, or an elementwise op of such broadcasts."""
    return all(
        isinstance(x, ops.Broadcast)
        and x.operand.shape.size * machine.scalar_penalty <= x.shape.size
        for x in spread_sources(node)
    )


def spread_sources(node: Instruction) -> list[Instruction]:
    """What it is computed from, looking through a few elementwise ops."""
    seen = [node]
    for x in seen:
        if isinstance(x, ops.Elementwise) and len(seen) < 4 * MAX_PATCHES:
            seen += (operand for operand in x.operands if operand not in seen)
    opened = [x for x in seen if isinstance(x, ops.Elementwise) and set(x.operands) <= set(seen)]
    return [x for x in seen if x not in opened]


def patches_of(
    node: Instruction, places: Iterable[Place | None], base: Instruction, machine: Machine
) -> list[Patch]:
    """The result of an elementwise op at each place. `base` is in memory in any case."""
    patches: list[Patch] = []
    for place in filter(None, places):
        if not any(is_same(place, known) for known, _ in patches):
            operands = [read(place, operand, machine, base) for operand in node.operands]
            patches.append((place, node.clone(operands, node.shape.with_dims(place.sizes))))
    return patches


def patched(array: Instruction, patches: Sequence[Patch]) -> Instruction:
    for place, values in patches:
        array = place.write(array, values)
    return array
