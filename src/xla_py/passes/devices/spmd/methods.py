"""How an op runs on shards. Most need only their dimension rule; the rest have a `Method`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import Value
from xla_py.hlo.builder.value import combiner
from xla_py.hlo.dimensions import DimensionRule, Factor, Role
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding.axes import Axis
from xla_py.hlo.types import ElementType
from xla_py.passes.combiners import operator_of
from xla_py.passes.constants import uniform_number
from xla_py.passes.devices.spmd.nesting import leaves_of, nested_like
from xla_py.passes.devices.spmd.shards import (
    Shard,
    Traffic,
    identity,
    on_first,
    summed_type,
    with_padding,
)
from xla_py.passes.devices.spmd.spreads import Cuts, Spread, shard_dims
from xla_py.passes.editing import with_leaves


class Rule(NamedTuple):
    """A dimension rule in which dimensions that are cut together share a factor, whatever their
    sizes. Any factor can be cut unless it is `WHOLE`."""

    dimensions: DimensionRule
    special: Collection[Factor] = ()
    """If one of these is cut, the op's `Method` writes it."""
    even: Collection[Factor] = ()
    """These may be cut only into equal parts."""


class Job(NamedTuple):
    """An op, and how it has been chosen to run."""

    node: Any
    rule: Rule
    inputs: Sequence[Shard]
    cuts: Sequence[Cuts]
    """Of each result."""
    summed: Axis
    """What the factors that no result has are cut along."""
    manual: Axis
    traffic: Traffic

    @property
    def shapes(self) -> list[Shape]:
        return [leaf for _, leaf in self.node.shape.leaves()]

    def results(
        self, values: Sequence[Value], operator: type[Instruction] | None = ops.Add
    ) -> list[Shard]:
        """Shards with these values, which are partial unless there is no operator."""
        is_partial = operator is not None and self.summed.size > 1
        partial = (self.summed, operator) if is_partial else (self.summed.nothing, ops.Add)
        return [
            Shard(value, shape, Spread(cuts, *partial), self.manual)  # type: ignore[arg-type]
            for value, shape, cuts in zip(values, self.shapes, self.cuts, strict=True)
        ]


class Method(NamedTuple):
    rule: Callable[[Any, DimensionRule], Rule]
    write: Callable[[Job], list[Shard]]


def plain_rule(node: Instruction, rule: DimensionRule, special: Collection[Factor] = ()) -> Rule:
    """Leaves whole whatever neither `on_shards` nor a method can cut. The factors are new, so
    their roles are ours to change."""
    for factor in rule.factors:
        is_summed = factor.role is Role.CONTRACTED and _can_combine(node, rule)
        if factor in special:
            factor.role = Role.PERMUTED if factor.role is Role.WHOLE else factor.role
        elif not (factor.role.is_parallel or is_summed):
            factor.role = Role.WHOLE
    # We cannot know what foreign code would make of padding.
    return Rule(rule, special, rule.factors if isinstance(node, ops.CustomCall) else ())


def _can_combine(node: Instruction, rule: DimensionRule) -> bool:
    if isinstance(node, ops.CustomCall):
        return False
    return isinstance(node, ops.Reduce) or operator_for(node, rule) is not None


def operator_for(node: Instruction, rule: DimensionRule) -> type[Instruction] | None:
    """What combines its partial results, if that is one op with an identity."""
    if rule.combiner is None:
        return ops.Or if node.element_type is ElementType.PRED else ops.Add
    operator, element_type = operator_of(rule.combiner), node.operands[0].element_type
    return None if identity(operator, element_type) is None else operator


def on_shards(job: Job) -> list[Shard]:
    """The op itself, on shards. Where a contracted factor is cut, its results are partial."""
    node, rule = job.node, job.rule.dimensions
    values = [x.value for x in job.inputs]
    shapes = list(map(local_shape, job.shapes, job.cuts))
    if job.summed.size == 1:
        return job.results(results_of(node, values, shapes))
    operator = operator_for(node, rule)
    if operator is None:
        return _reduced_twice(job, shapes)
    is_narrow = summed_type(shapes[0].element_type) is not shapes[0].element_type
    if is_narrow and operator in (ops.Add, ops.Multiply):
        shapes = [shape.with_type(ElementType.F32) for shape in shapes]
        if rule.combiner:
            node = node.clone(to_apply=combiner(operator, ElementType.F32))
            values = [x.astype(summed_type(x.element_type)) for x in values]
    for i, x in enumerate(values):
        # Indices need no care in padding: they go with updates that change nothing.
        fill = identity(operator if rule.combiner else ops.Add, x.element_type)
        if fill is not None and not _is_indices(node, i):
            values[i] = _neutral(job, i, x, fill)
        if i in rule.seeds and not (operator is ops.Add and uniform_number(x.node) == 0):
            values[i] = on_first(values[i], job.summed, operator)
    return job.results(results_of(node, values, shapes), operator)


def _is_indices(node: Instruction, i: int) -> bool:
    return isinstance(node, ops.Scatter) and i == len(node.inputs)


def _neutral(job: Job, i: int, value: Value, fill: Value) -> Value:
    """An operand whose padding adds nothing to a total."""
    for d, dim in enumerate(job.rule.dimensions.operands[i]):
        if len(dim) == 1 and dim[0].role is Role.CONTRACTED:
            value = with_padding(job.inputs[i]._replace(value=value), d, fill)
    return value


def _reduced_twice(job: Job, shapes: list[Shape]) -> list[Shard]:
    """For a combiner such as that of argmax: all gather the partial results, and reduce those."""
    node, count = job.node, len(shapes)
    inits = [x.value for x in job.inputs[count:]]
    values = [_neutral(job, i, job.inputs[i].value, init) for i, init in enumerate(inits)]
    rows = []
    for x in job.results(results_of(node, [*values, *inits], shapes)):
        row = x._replace(value=x.value.reshape(1, *x.value.dims))
        rows.append(job.traffic.gather(row, 0, job.summed, x.manual.then(*x.cuts)))
    return job.results(results_of(node.clone(dimensions=(0,)), [*rows, *inits], shapes), None)


def results_of(node: Instruction, values: Sequence[Value], shapes: Sequence[Shape]) -> list[Value]:
    return list(map(Value, leaves_of(applied(node, values, shapes))))


def applied(node: Instruction, values: Sequence[Value], shapes: Sequence[Shape]) -> Instruction:
    """A copy of the op on these arrays, which gives arrays of these shapes."""
    arrays = (x.node for x in values)
    operands = [nested_like(operand.shape, arrays) for operand in node.operands]
    shape = with_leaves(node.shape, iter(shapes))
    is_uncut = shape == node.shape and [x.shape for x in operands] == [
        x.shape for x in node.operands
    ]
    twin = node.clone(operands, shape) if is_uncut else node.on_parts(operands, shape)
    twin.sharding = None
    return twin


def local_shape(shape: Shape, cuts: Cuts) -> Shape:
    dims = shard_dims(shape.dims, cuts)
    return shape if dims == shape.dims else shape.with_dims(dims).with_layout(shape.layout)
