"""Tuples, copies, bitcasts and barriers: ops that change no value."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.types import Kind
from xla_py.passes.editing import make_tuple, same_layout
from xla_py.passes.rules import RuleSet

RULES = RuleSet()


@RULES.rule(ops.AddDependency)
def forward_operand(node: Instruction) -> Instruction | None:
    """Side effects keep their order anyway, and nothing else can tell when a value is ready."""
    return _if_alike(node.operands[0], node)


@RULES.rule(ops.GetTupleElement)
def forward_element(node: ops.GetTupleElement) -> Instruction | None:
    source = node.operands[0]
    return _if_alike(source.operands[node.index], node) if type(source) is ops.Tuple else None


def _if_alike(value: Instruction, node: Instruction) -> Instruction | None:
    """The text may write `<=` on only one of the two."""
    return value if value.shape == node.shape else None


@RULES.rule(ops.Constant)
def split_tuple_constant(node: ops.Constant) -> Instruction | None:
    if not node.shape.is_tuple or node.literal.is_elided:
        return None
    count = len(node.shape.elements)
    return make_tuple([ops.Constant(literal=node.literal[i]) for i in range(count)])


@RULES.rule(ops.Copy)
def drop_copy(node: ops.Copy) -> Instruction | None:
    """Values are immutable, so a copy matters only as a change of layout."""
    source = node.operands[0]
    if same_layout(source.shape, node.shape):
        return source
    return node.clone(source.operands) if isinstance(source, ops.Copy) else None


@RULES.rule(ops.Bitcast)
def merge_bitcasts(node: ops.Bitcast) -> Instruction | None:
    source = node.operands[0]
    return node.clone(source.operands) if isinstance(source, ops.Bitcast) else None


@RULES.rule(ops.Bitcast)
def bitcast_to_reshape(node: ops.Bitcast) -> Instruction | None:
    """Between row-major arrays of one type, the same bytes are the same elements in order."""
    source = node.operands[0]
    if source.shape.is_tiled or node.shape.is_tiled:
        return None
    if source.shape == node.shape and same_layout(source.shape, node.shape):
        return source
    if (
        source.element_type is node.element_type
        and node.element_type.kind not in Kind.COMPLEX | Kind.NOT_ARRAY  # Backends reshape no such.
        and source.shape.size == node.shape.size
        and source.shape.is_row_major
        and node.shape.is_row_major
    ):
        return ops.Reshape(source, shape=node.shape)
    return None
