"""Folds what the ranges of loop counters and iotas decide, such as JAX's `i < 0 ? i + n : i`."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.passes import simplify
from xla_py.passes.constants import full_like, has_value, integer_limits, is_integer, uniform_number
from xla_py.passes.editing import laid_out_as
from xla_py.passes.inline_calls import unshare_control_flow
from xla_py.passes.loops.induction import Range, induction_ranges
from xla_py.passes.loops.state import read_index
from xla_py.passes.registry import register

_Ranges = dict[Instruction, Range]

_SAME_ELEMENTS = (
    ops.Broadcast,
    ops.Convert,
    ops.DynamicSlice,
    ops.Gather,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
)


@register("fold-ranges")
def fold_ranges(module: Module) -> bool:
    """Folds integer comparisons, minimums and maximums whose operands' ranges decide them."""
    changed = unshare_control_flow(module)
    carried: dict[Computation, dict[int, Range]] = {}
    for computation in reversed(module.computations):
        if _fold_in(computation, carried):
            simplify.RULES.apply_to(computation)
            changed = True
    return changed


def _fold_in(computation: Computation, carried: dict[Computation, dict[int, Range]]) -> bool:
    """Also records in `carried` what is known of the state of the loops in `computation`."""
    known = carried.get(computation, {})
    ranges: _Ranges = {}
    changed = False
    for node in computation:
        if isinstance(node, ops.While):
            carried[node.body] = induction_ranges(node) | _invariant_ranges(node, ranges)
        elif isinstance(node, (ops.Compare, ops.Maximum, ops.Minimum)) and (
            new := _decided(node, ranges)
        ):
            computation.replace(node, laid_out_as(new, node.shape))
            changed = True
        elif is_integer(node.shape.element_type):
            index = read_index(node, computation.parameters[0]) if known else None
            found = _range_of(node, ranges) if index is None else known.get(index)
            least, most = integer_limits(node.element_type)
            if found and least <= found.low <= found.high <= most:  # Or it may wrap around.
                ranges[node] = found
    return changed


def _invariant_ranges(loop: ops.While, ranges: _Ranges) -> dict[int, Range]:
    init, root, state = loop.operands[0], loop.body.root, loop.body.parameters[0]
    if not (isinstance(init, ops.Tuple) and isinstance(root, ops.Tuple)):
        return {}
    return {
        index: ranges[value]
        for index, value in enumerate(init.operands)
        if value in ranges and read_index(root.operands[index], state) == index
    }


def _operand_ranges(node: Instruction, ranges: _Ranges) -> list[Range]:
    return [ranges.get(o) or Range(*integer_limits(o.element_type)) for o in node.operands]


def _range_of(node: Instruction, ranges: _Ranges) -> Range | None:
    """Bounds on the exact result, before any wrap-around."""
    if isinstance(node, ops.Constant):
        if not has_value(node) or not node.shape.size:
            return None
        return Range(int(node.value.min()), int(node.value.max()))
    if isinstance(node, ops.Iota):
        return Range(0, node.dims[node.iota_dimension] - 1)
    if isinstance(node, _SAME_ELEMENTS):
        return ranges.get(node.operands[0])
    if isinstance(node, ops.Select) and (holds := uniform_number(node.predicate)) is not None:
        return ranges.get(node.on_true if holds else node.on_false)
    if isinstance(node, (ops.Select, ops.Concatenate)):
        choices = _operand_ranges(node, ranges)[isinstance(node, ops.Select) :]
        return Range(min(c.low for c in choices), max(c.high for c in choices))
    if not isinstance(node, ops.Binary):
        return None
    a, b = _operand_ranges(node, ranges)
    match node:
        case ops.Add():
            return Range(a.low + b.low, a.high + b.high)
        case ops.Subtract():
            return Range(a.low - b.high, a.high - b.low)
        case ops.Multiply():
            products = [x * y for x in a for y in b]
            return Range(min(products), max(products))
        case ops.Maximum():
            return Range(max(a.low, b.low), max(a.high, b.high))
        case ops.Minimum():
            return Range(min(a.low, b.low), min(a.high, b.high))
        case ops.Divide() if a.low >= 0 and b.low > 0:
            return Range(a.low // b.high, a.high // b.low)
        case ops.Remainder() if a.low >= 0 and b.low > 0:
            return Range(0, min(a.high, b.high - 1))
        case ops.And() if b.low >= 0:
            return Range(0, b.high)
    return None


def _decided(node: Instruction, ranges: _Ranges) -> Instruction | None:
    lhs, rhs = node.operands
    if (lhs not in ranges and rhs not in ranges) or node.shape.dynamic:
        return None
    a, b = _operand_ranges(node, ranges)
    if not isinstance(node, ops.Compare):
        if a.high > b.low and b.high > a.low:
            return None
        return lhs if (a.high <= b.low) == isinstance(node, ops.Minimum) else rhs
    # Every ordering that can occur must give the same answer.
    can_occur = {"<": a.low < b.high, "=": a.low <= b.high and b.low <= a.high, ">": a.high > b.low}
    accepted = {"EQ": "=", "NE": "<>", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}[node.direction]
    answers = {order in accepted for order, possible in can_occur.items() if possible}
    return full_like(node, answers.pop()) if len(answers) == 1 else None
