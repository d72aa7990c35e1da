"""Replaces a map whose body is one op with that op on whole arrays."""

from __future__ import annotations

from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import filled
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

RULES = RuleSet("map-inliner")

# Not elementwise in general, but they are when they take a scalar to a scalar.
_ELEMENTWISE_ON_SCALARS = (ops.Elementwise, ops.BitcastConvert, ops.Copy)


@register("map-inliner")
def map_inliner(module: Module) -> bool:
    """Inlines each map whose body's root uses only parameters. Deeper bodies stay maps."""
    if any(node.shape.dynamic for computation in module.computations for node in computation):
        return False  # An operand that the body ignores may still give the result its size.
    return RULES.apply(module)


@RULES.rule(ops.Map)
def inline_map(node: ops.Map) -> Instruction | None:
    body = node.to_apply
    root = body.root
    if body.has_side_effect or not all(isinstance(o, ops.Parameter) for o in root.operands):
        return None
    if isinstance(root, ops.Parameter):
        return node.operands[root.number]
    if isinstance(root, ops.Constant):
        return ops.Broadcast(root.clone(), dimensions=(), shape=node.shape)
    if not isinstance(root, _ELEMENTWISE_ON_SCALARS):
        return None
    arguments = dict(zip(body.parameters, node.operands, strict=True))
    return root.clone([arguments[p] for p in root.operands], shape=node.shape)  # type: ignore[index]


def is_elementwise(body: Computation) -> bool:
    """Whether `mapped` can apply a computation of scalars to whole arrays."""
    allowed = (*_ELEMENTWISE_ON_SCALARS, ops.Parameter, ops.Constant)
    return all(isinstance(n, allowed) and n.shape.is_array and not n.dims for n in body)


def mapped(body: Computation, arrays: Sequence[Instruction], dims: tuple[int, ...]) -> Instruction:
    """Unattached instructions that apply `body` to each element of `arrays`."""
    wide: dict[Instruction, Instruction] = dict(zip(body.parameters, arrays, strict=True))
    for node in body:
        if isinstance(node, ops.Constant):
            wide[node] = filled(node.clone(), dims)
        elif node not in wide:
            operands = [wide[operand] for operand in node.operands]
            wide[node] = node.clone(operands, shape=Shape(node.element_type, dims))
    return wide[body.root]
