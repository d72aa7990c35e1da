"""Writes a loop again for one part of its batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.builder.value import Value
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.constants import is_integer, uniform_number
from xla_py.passes.editing import element, make_tuple, with_leaves
from xla_py.passes.parts.batches import SOURCES, Array, Batch, Flow
from xla_py.passes.parts.pricing import Split
from xla_py.passes.parts.stacking import NUMBER, Replacement, joined, start_of


class _Stack(NamedTuple):
    """An array as an earlier loop's parts left it, one after the other."""

    node: Instruction
    dimension: int
    total: int
    size: int


class Stacks(dict[Instruction, _Stack]):
    """By the joined array, which need not be made if only another loop's parts read it."""

    def sizes_for(self, inputs: Iterable[Instruction], total: int) -> list[int]:
        """Of the parts in which some of the inputs are already."""
        return [self[node].size for node in inputs if node in self and self[node].total == total]


def split_batch(flow: Flow, batch: Batch, split: Split, stacks: Stacks) -> None:
    _Cutter(flow, batch, split).replace_loop(stacks)


def _as_number(start: Instruction) -> Value | int:
    known: int | None = uniform_number(start)
    return Value(start).astype(NUMBER.element_type) if known is None else known


class _Cutter:
    """Every loop and branch inside also gets the part's number, in a pair with its own operand."""

    def __init__(self, flow: Flow, batch: Batch, split: Split) -> None:
        self._flow, self._split = flow, split
        self._dimensions, self._total = batch.dimensions, batch.size
        self._left_whole: dict[Array, Shape] = {}
        """Inputs of which each trip reads a window, so that no part needs a copy."""

    def replace_loop(self, stacks: Stacks) -> None:
        loop, state = self._flow.loop, self._flow.state
        changing = set(self._flow.changing(loop.node))
        sources = [self._source(*pair, stacks) for pair in zip(state, loop.inits, strict=True)]
        replacement, inits = Replacement(loop, self._split, sources), []
        for array, init, given, source in zip(
            state, loop.inits, sources, replacement.inputs, strict=True
        ):
            if isinstance(init, ops.Broadcast) and given is init.operand:
                source = init.on_parts([source], self._local(array))
            elif array in self._dimensions and array not in changing and array.is_read_in_windows:
                self._left_whole[array] = source.shape
            elif array in self._dimensions:
                source = self._part_of(source, array, replacement.number)
            inits.append(source)
        final = self._loop(loop.node, make_tuple(inits), replacement.number)
        results = replacement.stacks(final, [i for i, x in enumerate(state) if x in changing])
        for i, stack in results.items():
            dims, d = state[i].shape.dims, self._dimensions.get(state[i])
            if d is None:  # Every part has the same.
                results[i] = Value(stack).slice_along(0, 0, 1).reshape(dims).node
            else:
                results[i] = joined(stack, d, dims[d])
                stacks[results[i]] = _Stack(stack, d, self._total, self._split.size)
        replacement.finish(results)

    def _source(self, array: Array, init: Instruction, stacks: Stacks) -> Instruction:
        """What the parts are given for one input of the loop."""
        dimension = self._dimensions.get(array)
        if isinstance(init, ops.Broadcast) and dimension not in init.dimensions:
            return init.operand
        is_alike = init in stacks and stacks[init][1:] == (dimension, self._total, self._split.size)
        return stacks[init].node if is_alike else init

    def _local(self, array: Array) -> Shape:
        if array in self._left_whole or array not in self._dimensions:
            return self._left_whole.get(array, array.shape)
        dims = list(array.shape.dims)
        dims[self._dimensions[array]] = self._extent(array, self._split.size)
        return array.shape.with_dims(dims).with_layout(array.shape.layout)

    def _extent(self, array: Array, problems: int) -> int:
        return array.shape.dims[self._dimensions[array]] // self._total * problems

    def _start(self, array: Array, number: Value) -> Value:
        return start_of(
            number, self._extent(array, self._split.size), self._extent(array, self._total)
        )

    def _part_of(self, source: Instruction, array: Array, number: Value) -> Instruction:
        return self._window(source, array, number, [0] * array.shape.rank, self._local(array).dims)

    def _window(
        self,
        source: Instruction,
        array: Array,
        number: Value,
        starts: Sequence[Value | int],
        sizes: Sequence[int],
    ) -> Instruction:
        """Within one part of an array, which `source` is, or is the stack of."""
        whole, starts = Value(source), list(starts)
        if whole.rank > array.shape.rank:
            return arrays.dynamic_slice(whole, [number, *starts], [1, *sizes]).reshape(sizes).node
        starts[self._dimensions[array]] = self._start(array, number)
        return arrays.dynamic_slice(whole, starts, sizes).node

    def _loop(self, node: ops.While, init: Instruction, number: Value) -> Instruction:
        pair = make_tuple([init, number.node])
        condition = self._computation(node.condition, pair.shape)
        body = self._computation(node.body, pair.shape)
        body.root = make_tuple([body.root, element(body.parameters[0], 1)])
        return element(node.clone([pair], pair.shape, condition=condition, body=body), 0)

    def _computation(self, old: Computation, shape: Shape) -> Computation:
        pair = ops.Parameter(number=0, shape=shape)
        computation, number = Computation(old.name, [pair]), Value(element(pair, 1))
        new: dict[Instruction, Instruction] = {old.parameters[0]: element(pair, 0)}
        for node in old:
            if node not in new:
                new[node] = self._op(node, [new[operand] for operand in node.operands], number)
        computation.root = new[old.root]
        return computation

    def _op(self, node: Instruction, operands: list[Instruction], number: Value) -> Instruction:
        results = self._flow.results
        match node:
            case ops.Tuple():
                return make_tuple(operands)
            case ops.GetTupleElement():
                return element(operands[0], node.index)
            case ops.While():
                return self._loop(node, operands[0], number)
        shape = with_leaves(node.shape, map(self._local, results[node]))
        if isinstance(node, ops.Conditional):
            pairs = [make_tuple([operand, number.node]) for operand in operands[1:]]
            branches = map(self._computation, node.branch_computations, (x.shape for x in pairs))
            return node.clone([operands[0], *pairs], shape, branch_computations=tuple(branches))
        if isinstance(node, ops.DynamicSlice) and results[node.operand][0] in self._left_whole:
            starts = list(map(_as_number, operands[1:]))
            return self._window(operands[0], results[node.operand][0], number, starts, shape.dims)
        if isinstance(node, SOURCES) and shape != node.shape:
            return self._made_in_part(node, results[node][0], number)
        return node.on_parts(operands, shape) if shape != node.shape else node.clone(operands)

    def _made_in_part(self, node: Instruction, array: Array, number: Value) -> Instruction:
        if not isinstance(node, ops.Iota):
            return self._part_of(node.clone(), array, number)
        local, type = self._local(array), node.element_type
        if node.iota_dimension != self._dimensions[array]:
            return node.on_parts((), local)
        if not is_integer(type) or type.bits < 32:
            type = ElementType.S64 if node.dims[node.iota_dimension] >> 31 else ElementType.S32
        counted = arrays.iota(local.with_type(type), node.iota_dimension)
        return (counted + self._start(array, number).astype(type)).astype(node.element_type).node
