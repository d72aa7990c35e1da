"""Computes only the part of an array that is read, such as the last token's row of the logits."""

from __future__ import annotations

import math
from collections.abc import Iterable

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import Dimension
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.passes import simplify
from xla_py.passes.constants import integer_limits, is_integer, uniform_number, uniform_scalar
from xla_py.passes.editing import laid_out_as
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify.slices import sliced, window

Part = tuple[range, ...]
"""The positions along each dimension."""

_NARROWED = (
    *(ops.Elementwise, ops.Broadcast, ops.Reshape, ops.Transpose, ops.Reverse, ops.Concatenate),
    *(ops.Pad, ops.DynamicSlice, ops.Gather, ops.Reduce, ops.ReduceWindow),
    *(ops.Dot, ops.Convolution),
)
_MASKS = RuleSet()
_SHORT_SIDE = 8
"""A select becomes a concatenate only if one side gives at most one part in this many."""


@register("narrow")
def narrow(module: Module) -> bool:
    """Moves slices above the ops that make their operands, where half the work or more is saved."""
    changed = False
    for computation in module.computations:
        if any(node.shape.dynamic for node in computation):
            continue
        if _MASKS.apply_to(computation) | _narrow_in(computation):
            simplify.RULES.apply_to(computation)
            changed = True
    return changed


@_MASKS.rule(ops.Select)
def choose_by_position(node: ops.Select) -> Instruction | None:
    """select(iota < n, a, b) is the start of a, and then the rest of b."""
    flag, before, after = node.operands
    axes: Iterable[int] = range(len(node.dims))
    if type(flag) is ops.Broadcast:
        axes, flag = flag.dimensions, flag.operand
    if type(flag) is not ops.Compare or flag.direction in ("EQ", "NE"):
        return None
    iota, bound = flag.operands[0], uniform_number(flag.operands[1])
    if type(iota) is not ops.Iota or bound is None or not is_integer(iota.element_type):
        return None
    axis = list(axes)[iota.iota_dimension]
    size, seam = node.dims[axis], bound + (flag.direction in ("LE", "GT"))
    if flag.direction in ("GT", "GE"):
        before, after = after, before
    short, length = (before, seam) if 2 * seam < size else (after, size - seam)
    if not 0 < length <= size // _SHORT_SIDE or uniform_scalar(short) or len(short.users) > 1:
        return None
    if size > integer_limits(iota.element_type)[1]:
        return None  # The positions wrap around.
    whole = _whole(node)
    first, rest = (
        _cut(side, whole, (*whole[:axis], positions, *whole[axis + 1 :]))
        for side, positions in ((before, range(seam)), (after, range(seam, size)))
    )
    return ops.Concatenate(first, rest, dimensions=(axis,))


def _narrow_in(computation: Computation) -> bool:
    reads: dict[Instruction, list[Part]] = {}
    """What each slice, and each instruction to be narrowed, reads of its operands."""
    made: dict[Instruction, Part] = {}
    order = computation.instructions
    for node in reversed(order):
        if type(node) is ops.Slice:
            reads[node] = [tuple(range(*cut) for cut in node.slice)]
        elif _is_read_in_parts(node, reads) and node is not computation.root:
            wanted = (
                part
                for user in node.users
                for operand, part in zip(user.operands, reads[user], strict=True)
                if operand is node
            )
            if found := _smaller(node, tuple(map(_covering, zip(*wanted, strict=True)))):
                made[node], reads[node] = found
    if not made:
        return False

    twins: dict[Instruction, Instruction] = {}

    def part_of(operand: Instruction, part: Part) -> Instruction:
        return _cut(twins.get(operand, operand), made.get(operand) or _whole(operand), part)

    slices = [node for node in order if type(node) is ops.Slice and node.operand in made]
    for node in order:
        if node in made:
            operands = list(map(part_of, node.operands, reads[node]))
            shape = Shape(node.element_type, tuple(map(len, made[node])))
            twins[node] = node.on_parts(operands, shape)
    # All are added before any is replaced, which would remove what the others still need.
    replacements = [
        computation.add(laid_out_as(part_of(node.operand, reads[node][0]), node.shape))
        for node in slices
    ]
    for node, new in zip(slices, replacements, strict=True):
        computation.replace(node, new)
    return True


def _is_read_in_parts(node: Instruction, reads: dict[Instruction, list[Part]]) -> bool:
    return (
        bool(node.users)
        and all(user in reads for user in node.users)
        and isinstance(node, _NARROWED)
        and node.shape.is_array
        and node.shape.size > 1
        and not (node.has_side_effect or node.control_predecessors)
    )


def _smaller(node: Instruction, wanted: Part) -> tuple[Part, list[Part]] | None:
    """The least that the op can make which holds `wanted`, and what it then reads."""
    if not 0 < 2 * math.prod(map(len, wanted)) <= node.shape.size:
        return None
    rule = node.dimension_rule()
    assert rule
    # A factor that shares a dimension with another has no consecutive positions there.
    mixed = {f for array in rule.operands for dim in array if len(dim) > 1 for f in dim}
    cuts: dict[Dimension, range] = {
        dim: positions
        for dim, positions in zip(rule.results[0], wanted, strict=True)
        if len(dim) == 1 and dim[0].role.is_parallel and dim[0] not in mixed
    }
    part, *reads = (
        tuple(cuts.get(dim, range(size)) for dim, size in zip(dims, x.dims, strict=True))
        for dims, x in zip((*rule.results, *rule.operands), (node, *node.operands), strict=True)
    )
    return (part, reads) if 2 * math.prod(map(len, part)) <= node.shape.size else None


def _whole(node: Instruction) -> Part:
    return tuple(map(range, node.dims))


def _covering(parts: tuple[range, ...]) -> range:
    """The fewest evenly spaced positions that include these."""
    if not all(parts):
        return range(0)
    start = min(part.start for part in parts)
    step = math.gcd(*(position - start for part in parts for position in part[:2]))
    return range(start, max(part[-1] for part in parts) + 1, step or 1)


def _cut(node: Instruction, held: Part, wanted: Part) -> Instruction:
    """Some of the positions that `node` holds."""
    windows = [
        window(have.index(want.start), len(want), want.step // have.step) if want else window(0, 0)
        for have, want in zip(held, wanted, strict=True)
    ]
    return sliced(node, windows) if windows else node
