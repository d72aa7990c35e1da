"""Puts a `parts` op in the place of a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.value import Value
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Parts, Uninitialized
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.fusion.outlining import is_literal
from xla_py.passes.loops.state import Loop, SharedInputs, reads
from xla_py.passes.parts.pricing import Split

NUMBER = Shape(ElementType.S64)


class Replacement:
    """A part makes its results from `inputs`, which stand for the sources, and from `number`."""

    def __init__(self, loop: Loop, split: Split, sources: Sequence[Instruction]) -> None:
        self._loop, self._split, self._operand = loop, split, make_tuple(sources)
        self._given = ops.Parameter(number=0, shape=self._operand.shape)
        self.number = Value(ops.Parameter(number=1, shape=NUMBER))
        self.inputs = [
            source.clone() if is_literal(source) else element(self._given, i)
            for i, source in enumerate(sources)
        ]

    def stacks(self, final: Instruction, carries: Sequence[int]) -> dict[int, Instruction]:
        """Of those carries of a part's final state that anything reads."""
        node = self._loop.node
        wanted = sorted({read.index for read in reads(node)}.intersection(carries))
        body = Computation(f"{node.body.name}_part", [self._given, self.number.node])
        body.root = make_tuple([element(final, i) for i in wanted])
        self._parts = Parts(self._operand, count=self._split.parts, body=body, name=node.name)
        self._parts.location, self._parts.annotations = node.location, node.annotations
        self._parts.decisions = (self._split.decision,)
        return {i: element(self._parts, place) for place, i in enumerate(wanted)}

    def finish(self, results: Mapping[int, Instruction]) -> None:
        """Any other carry ends as it began."""
        inits = self._loop.inits
        for read in reads(self._loop.node):
            self._loop.outer.replace(read, results.get(read.index, inits[read.index]))
        if self._parts.parent:
            SharedInputs(self._parts).drop_unread()


def start_of(number: Value, length: int, total: int) -> Value:
    """The last part ends where the whole does."""
    return arrays.clamp(0, number * length, total - length)


def joined(stack: Instruction, d: int, total: int) -> Instruction:
    """The parts side by side along their dimension `d`."""
    count, *dims = stack.dims

    def run(start: int, limit: int) -> Value:
        parts = Value(stack).slice_along(0, start, limit)
        moved = parts.transpose(*range(1, d + 1), 0, *range(d + 1, parts.rank))
        return moved.reshape(*dims[:d], (limit - start) * dims[d], *dims[d + 1 :])

    if count * dims[d] == total:
        return run(0, count).node
    # As one concatenation, it would divide to find each element's part.
    whole = Value(Uninitialized(shape=stack.shape.with_dims([*dims[:d], total, *dims[d + 1 :]])))
    for update, start in ((run(0, count - 1), 0), (run(count - 1, count), total - dims[d])):
        starts = [arrays.constant(start * (i == d), NUMBER.element_type) for i in range(len(dims))]
        whole = arrays.dynamic_update_slice(whole, update, starts)
    return whole.node
