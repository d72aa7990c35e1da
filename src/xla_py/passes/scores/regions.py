"""Finds the work that follows from wide products, and the dimension along which it splits."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.dimensions import Role
from xla_py.hlo.instruction import Instruction
from xla_py.machine import Machine
from xla_py.passes.combiners import operator_of
from xla_py.passes.constants import uniform_number
from xla_py.passes.scores.families import Family, families

_MAX_USES = 3
"""How often a wide product may be computed: forwards, backwards, and for a second derivative."""

Cuts = dict[Instruction, list[int | None]]
"""For each op, the dimension along which each operand is cut, and last that of its result."""


class Region(NamedTuple):
    cuts: Cuts
    outputs: Sequence[Instruction]
    """Each is small. One that is not cut is the sum of its stripes' results."""
    product: ops.Dot
    dimension: int
    """One of its wide products, and where that is cut."""

    @property
    def rows(self) -> int:
        return self.product.dims[self.dimension]


def depth_of(dot: ops.Dot) -> int:
    return math.prod(dot.lhs.dims[d] for d in dot.lhs_contracting_dims)


def regions_in(computation: Computation, machine: Machine) -> Iterator[Region]:
    order = computation.instructions
    products = dict.fromkeys(x for x in order if _is_wide(x, machine))
    found = list(families(order, products))
    inside = {node for family in found for node in family.members}
    phases = _phases(order, inside) if found else {}
    for family in found:
        if computation.root not in family.members:
            by_phase = defaultdict(list)
            for output in _outputs(family):
                by_phase[phases[output]].append(output)
            yield from _regions(
                [by_phase[k] for k in sorted(by_phase)], set(family.members), machine
            )


def _is_wide(node: Instruction, machine: Machine) -> bool:
    if type(node) is not ops.Dot:
        return False
    batch, nbytes = math.prod(node.dims[: len(node.lhs_batch_dims)]), node.shape.nbytes
    # Row fusion takes smaller matrices whole, and it is faster.
    is_large = nbytes >= max(machine.min_striped_bytes[batch == 1], 2 * batch * machine.l2_bytes)
    return is_large and node.shape.size >= 4 * sum(x.shape.size for x in node.operands)


def _phases(order: Sequence[Instruction], inside: set[Instruction]) -> dict[Instruction, int]:
    """How often a path to each op has left the wide work. One loop can serve a whole phase."""
    phases: dict[Instruction, int] = {}
    after: dict[Instruction, int] = {}
    for node in order:
        phases[node] = max([after[x] for x in node.operands], default=0)
        after[node] = phases[node] + (node not in inside and not inside.isdisjoint(node.operands))
    return phases


def _outputs(family: Family) -> list[Instruction]:
    """The ops that read its wide arrays, and those of its small arrays that others read."""
    found = [
        user if node in family.wide else node
        for node in family.members
        for user in node.users
        if user not in family.members
    ]
    return list(dict.fromkeys(found))


def _regions(
    phases: Sequence[list[Instruction]], inside: set[Instruction], machine: Machine
) -> list[Region]:
    """Nothing, unless every phase splits. A first one that only needs row fusion is left to it."""
    if len(phases) > _MAX_USES:
        return []
    regions: list[Region] = []
    for outputs in phases:
        cone = post_order(outputs, lambda node: [x for x in node.operands if x in inside])
        if not (region := _region(cone, outputs, inside)):
            return []
        again = (x for earlier in regions for x in earlier.cuts if x in region.cuts)
        if any(depth_of(x) > machine.max_repeated_depth for x in again if type(x) is ops.Dot):
            return []
        regions.append(region)
    needs_loop = regions and any(regions[0].cuts[x][-1] is None for x in regions[0].outputs)
    return regions if needs_loop else regions[1:]


def _region(
    cone: Sequence[Instruction], outputs: Sequence[Instruction], inside: set[Instruction]
) -> Region | None:
    product = next(x for x in cone if type(x) is ops.Dot)
    if any(x.shape.is_tuple or 2 * x.shape.size > product.shape.size for x in outputs):
        return None
    free = range(len(product.lhs_batch_dims), product.shape.rank)
    for d in sorted(free, key=lambda d: -product.dims[d]):
        if product.dims[d] > 1 and (cuts := _cuts(set(cone), product, d, inside)):
            return Region(cuts, outputs, product, d)
    return None


def _cuts(
    cone: set[Instruction], product: ops.Dot, dimension: int, inside: set[Instruction]
) -> Cuts | None:
    """Spreads a cut of the product to the whole cone."""
    rows, cuts = product.dims[dimension], Cuts()
    pending: list[tuple[Instruction, int, int | None]] = [(product, -1, dimension)]
    for node, number, d in pending:
        if d is not None and node not in cuts and (own := cut_of(node, number, d, rows)):
            cuts[node] = own
            pending += (
                (x, -1, at) for x, at in zip(node.operands, own, strict=False) if x in inside
            )
            for user in node.users if node in inside else ():
                uses = (i for i, x in enumerate(user.operands) if x is node and user in cone)
                pending += ((user, i, own[-1]) for i in uses)
        if d is None or node not in cuts or cuts[node][number] != d:
            return None
    return cuts if len(cuts) == len(cone) else None


def cut_of(node: Instruction, number: int, dimension: int, rows: int) -> list[int | None] | None:
    """How an op's arrays are cut if one of them is, provided that it can work stripe by stripe."""
    arrays = (*node.operands, node)
    if node.has_side_effect or isinstance(node, ops.CustomCall | ops.Collective):
        return None
    rule = node.dimension_rule() if all(x.shape.is_array for x in arrays) else None
    if rule is None or not (found := rule.cut(number, dimension)):
        return None
    factor, places = found
    sizes = {x.dims[d] for x, d in zip(arrays, places, strict=True) if d is not None}
    if places[-1] is None:
        splits = factor.role is Role.CONTRACTED and _adds_up(node)
    else:
        splits = factor.role.is_parallel
    return places if splits and sizes == {factor.size} == {rows} else None


def _adds_up(node: Instruction) -> bool:
    if isinstance(node, ops.Reduce):
        return operator_of(node.to_apply) is ops.Add and uniform_number(node.inits[0]) == 0
    return isinstance(node, ops.Dot)
