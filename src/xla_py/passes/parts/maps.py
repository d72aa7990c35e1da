"""Loops whose trips have nothing to do with one another, such as `lax.map`. A part takes some."""

from __future__ import annotations

from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.value import Value
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import constant, filled, wrapped
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.loops.induction import progression
from xla_py.passes.loops.overwriting import Writes, overwritten_rows
from xla_py.passes.loops.state import Loop
from xla_py.passes.parts.pricing import Split
from xla_py.passes.parts.stacking import NUMBER, Replacement, joined, start_of


class Map(NamedTuple):
    """All the carries that change, by their numbers."""

    counters: dict[int, range]
    outputs: dict[int, Writes]

    @property
    def dimensions(self) -> dict[int, int]:
        return {carry: rows.dimension for carry, rows in self.outputs.items()}

    @property
    def rows(self) -> range:
        """The one that each trip writes, in every output."""
        return next(iter(self.outputs.values())).numbers


def as_map(loop: Loop) -> Map | None:
    found, invariant = Map({}, {}), loop.invariant_carries()
    for carry in (i for i in range(len(loop.inits)) if i not in invariant):
        if values := progression(element(loop.states[1], carry), loop.node):
            found.counters[carry] = values
        elif rows := overwritten_rows(loop, carry):
            found.outputs[carry] = rows
        else:
            return None
    return found if len({rows.numbers for rows in found.outputs.values()}) == 1 else None


def split_map(loop: Loop, found: Map, split: Split) -> None:
    replacement, total, size = Replacement(loop, split, loop.inits), split.total, split.size
    first = start_of(replacement.number, size, total)
    first = first if found.rows.step > 0 else total - size - first
    inits, results = list(replacement.inputs), dict[int, Instruction]()
    for carry, values in found.counters.items():
        type = inits[carry].element_type
        inits[carry] = (first.astype(type) * wrapped(values.step, type) + values.start).node
        results[carry] = constant(wrapped(values.start + total * values.step, type), type)
    for carry, rows in found.outputs.items():
        dims = tuple(size if d == rows.dimension else n for d, n in enumerate(inits[carry].dims))
        inits[carry] = filled(constant(0, inits[carry].element_type), dims)
    state = make_tuple([*inits, constant(0, NUMBER.element_type)])
    condition, body = _condition(loop, state.shape, size), _body(loop, found, state.shape, size)
    final = loop.node.clone([state], state.shape, condition=condition, body=body)
    for carry, stack in replacement.stacks(final, [*found.outputs]).items():
        results[carry] = joined(stack, found.outputs[carry].dimension, total)
    replacement.finish(results)


def _condition(loop: Loop, shape: Shape, trips: int) -> Computation:
    """A last carry counts the part's own trips."""
    condition = Computation(loop.condition.name, [state := ops.Parameter(number=0, shape=shape)])
    condition.root = (Value(element(state, len(loop.inits))) < trips).node
    return condition


def _body(loop: Loop, found: Map, shape: Shape, trips: int) -> Computation:
    body = Computation(loop.body.name, [state := ops.Parameter(number=0, shape=shape)])
    trip = Value(element(state, len(loop.inits)))
    row = trip if found.rows.step > 0 else trips - 1 - trip
    updates = {loop.nexts[carry]: d for carry, d in found.dimensions.items()}
    new: dict[Instruction, Instruction] = {loop.states[1]: state}
    for node in loop.body:
        operands = [new[operand] for operand in node.operands]
        if node in updates:
            starts = [row if d == updates[node] else 0 for d in range(node.shape.rank)]
            new[node] = arrays.dynamic_update_slice(operands[0], operands[1], starts).node
        elif isinstance(node, ops.GetTupleElement):
            new[node] = element(operands[0], node.index)
        elif node not in new:
            new[node] = node.clone(operands)
    body.root = make_tuple([*map(new.__getitem__, loop.nexts), (trip + 1).node])
    return body
