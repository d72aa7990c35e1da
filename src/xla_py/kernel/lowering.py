"""From a fusion to loop nests."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.index import Axis, Index, Point, flatten
from xla_py.hlo.indexing import MOVES, Read, reads, tile_axes
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import UPDATES, colliding_dims, hero_of, loops_of, outputs_of
from xla_py.hlo.ops.internal import Contract, Prefix, Transform
from xla_py.kernel import scalar
from xla_py.kernel.expr import Expr, Type, constant, holds, index_value, primitive, select
from xla_py.kernel.memory import Access, Buffer, Store, load
from xla_py.kernel.nest import Combiner, Nest, Reduction
from xla_py.kernel.substitution import from_data
from xla_py.kernel.transforms import Tiling, written_out
from xla_py.passes.combiners import run_combiner

Apply = Callable[[Instruction, Sequence[Expr]], Expr]
"""Computes an elementwise op. A backend may have better instructions for some."""


def lower_fusion(
    computation: Computation,
    block_points: int,
    streamed: Collection[int] = (),
    apply: Apply = scalar.apply,
    spare_bytes: Mapping[int, int] | None = None,
    keeps_tilings: bool = False,
) -> tuple[list[Buffer], list[Nest]]:
    """The parameters' and outputs' buffers, and nests that do `block_points` iterations a block.
    `spare_bytes` has the padding of some buffers, by their numbers. With `keeps_tilings`, a
    transform is not yet `written_out`."""
    inputs = [_buffer(f"in{p.number}", p, False) for p in computation.parameters]
    outputs = [_buffer(f"out{i}", node, True) for i, node in enumerate(outputs_of(computation))]
    outputs = [replace(buffer, is_streamed=i in streamed) for i, buffer in enumerate(outputs)]
    for number, nbytes in (spare_bytes or {}).items():
        side, i = (inputs, number) if number < len(inputs) else (outputs, number - len(inputs))
        side[i] = replace(side[i], padding=nbytes * 8 // side[i].type.bits)
    whole, rest = divmod(math.prod(loops_of(computation).parallel_dims), block_points)
    lowering = partial(_Lowering, computation, inputs, outputs, apply)
    nests = [lowering().nest(0, whole, block_points, block_points)]
    if rest:
        nests.append(lowering().nest(whole, 1, block_points, rest))
    return inputs + outputs, [x if keeps_tilings else written_out(x) for x in nests if x.writes]


def _buffer(name: str, node: Instruction, is_output: bool) -> Buffer:
    type, hero = scalar.memory_type(node.element_type), is_output and hero_of(node)
    is_scattered = bool(hero and isinstance(hero[0], ops.Scatter))
    return Buffer(name, type, node.shape.size, is_output, is_revisited=is_scattered)


class _Lowering:
    def __init__(
        self, computation: Computation, inputs: list[Buffer], outputs: list[Buffer], apply: Apply
    ) -> None:
        self._inputs, self._apply = inputs, apply
        self._outputs = list(zip(outputs_of(computation), outputs, strict=True))
        self._loops = loops_of(computation)
        self._values: dict[tuple[Instruction, Point], Expr] = {}

    def nest(self, first_block: int, blocks: int, stride: int, points: int) -> Nest:
        loops, block = self._loops, Axis("block", blocks)
        axes = _box(points, loops.parallel_axes)
        position = flatten(
            [axis.index for axis in axes.values()], [a.extent for a in axes.values()]
        )
        loops.move_to((block.index + first_block) * stride + position)
        if isinstance(loops.leader, Transform):
            return self._transform(loops.leader, block, first_block, axes)

        stores: list[Store] = []
        heroes: dict[Instruction, list[Buffer]] = {}
        for node, buffer in self._outputs:
            if hero := hero_of(node):
                heroes.setdefault(hero[0], []).append(buffer)
            else:
                point = loops.point_in(node)
                value = scalar.to_memory(node.element_type, self._element(node, point))
                stores.append(Store(Access(buffer, flatten(point, node.dims)), (value,)))
        reduction, ordered = None, []
        if isinstance(loops.leader, UPDATES):
            stores = self._update(loops.leader, heroes[loops.leader])
            if isinstance(loops.leader, ops.Scatter):
                ordered = [axes.get(loops.axes[d]) for d in colliding_dims(loops.leader)]
        elif heroes:
            reduction = self._reduction(heroes)
        parallel = tuple(axis for axis in axes.values() if axis.extent > 1)
        in_order = frozenset(axis for axis in parallel if axis in ordered)
        return Nest(block, first_block, parallel, tuple(stores), reduction, in_order)

    def _transform(
        self, node: Transform, block: Axis, first_block: int, axes: Mapping[Axis, Axis]
    ) -> Nest:
        """Fusion gives it a nest of its own, and each block whole tiles."""
        ((_, buffer),), point = self._outputs, self._loops.point
        read, (source,) = tile_axes(node), reads(node, point, self._lookup)
        written = tuple(axes[self._loops.axes[d]] for d in read)
        element = self._element(source.operand, source.point)
        tiling = Tiling(node.matrix, tuple(read.values()), written)
        value = Expr("transform", element.type, (element,), tiling)
        store = Store(Access(buffer, flatten(point, node.dims)), (value,))
        loops = tuple(axis for axis in axes.values() if axis.extent > 1 and axis not in written)
        return Nest(block, first_block, loops, (store,))

    # Heroes

    def _update(self, hero: Instruction, buffers: Sequence[Buffer]) -> list[Store]:
        values: Sequence[Expr] = [self._element(*read[:2]) for read in self._loops.reads(hero)]
        point, conditions = self._loops.write(hero, self._lookup)
        offset = flatten(point, hero.operands[0].dims)
        places = [Access(buffer, offset).guarded(conditions) for buffer in buffers]
        types = [shape.element_type for _, shape in hero.shape.leaves()]
        if isinstance(hero, ops.Scatter):
            current = list(map(scalar.from_memory, types, map(load, places)))
            values = run_combiner(hero.to_apply, [*current, *values], self._scalar)
        stored = zip(places, map(scalar.to_memory, types, values), strict=True)
        stores = [Store(place, (value,)) for place, value in stored]
        return [store for store in stores if not store.access.never_happens]

    def _reduction(self, heroes: dict[Instruction, list[Buffer]]) -> Reduction:
        loops, leader = self._loops, self._loops.leader
        axes = tuple(axis for axis in loops.reduced_axes if axis.extent > 1)
        shapes = [shape for hero in heroes for _, shape in hero.shape.leaves()]
        types = [shape.element_type for shape in shapes]
        offset = flatten(loops.write(leader, self._lookup).point, shapes[0].dims)
        outputs = tuple(Access(buffer, offset) for own in heroes.values() for buffer in own)
        operands = [[self._element(*read[:2]) for read in loops.reads(hero)] for hero in heroes]

        def encode(totals: Sequence[Expr]) -> list[Expr]:
            return list(map(scalar.to_memory, types, totals))

        if isinstance(leader, Contract):
            zero = constant(scalar.register_type(types[0]), 0)
            step, merge = _sum_of_products(leader)
            factors = (*operands[0][:2], *(self._upcoming(leader, x) for x in operands[0][2:]))
            return Reduction(axes, factors, (zero,), step, merge, outputs, encode, is_product=True)

        def combine(totals: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
            combined: list[Expr] = []
            for hero, buffers in heroes.items():
                assert isinstance(hero, ops.Reduce | Prefix)
                own = slice(len(combined), len(combined) + len(buffers))
                combined += run_combiner(hero.to_apply, [*totals[own], *values[own]], self._scalar)
            return combined

        inputs = tuple(x for own in operands for x in own[: len(own) // 2])
        inits = tuple(x for own in operands for x in own[len(own) // 2 :])
        is_running = isinstance(leader, Prefix)
        return Reduction(axes, inputs, inits, combine, combine, outputs, encode, is_running)

    def _upcoming(self, node: Contract, first_element: Expr) -> Expr:
        """A place to prefetch. It goes with the factors, but no step computes it."""
        while first_element.args and first_element.op != "load":
            first_element = first_element.args[0]
        if first_element.op != "load":
            return first_element
        (*steps, distance), first = node.upcoming, first_element.detail
        indices = (self._loops.point[label] for label in node.rhs_labels)
        offset = first.offset + Index.sum(zip(indices, steps, strict=True), distance)
        return Expr("upcoming", Type.I32, (index_value(offset, Type.I32),), first.buffer)

    # Elements

    def _lookup(self, array: Instruction, point: Point, low: int, high: int) -> Index:
        if isinstance(array, ops.Constant):
            return Index.of(min(max(int(array.value.item()), low), high))
        value = scalar.to_index(array.element_type, self._element(array, point), low, high)
        return from_data(value, low, high)

    def _element(self, root: Instruction, point: Point) -> Expr:
        values = self._values
        stack: list[tuple[Instruction, Point, Sequence[Read] | None]] = [(root, point, None)]
        while stack:
            node, at, sources = stack.pop()
            if sources is not None:
                values[node, at] = self._compute(node, at, sources)
            elif (node, at) not in values:
                sources = reads(node, at, self._lookup)
                stack.append((node, at, sources))
                stack += ((source.operand, source.point, None) for source in sources)
        return values[root, point]

    def _compute(self, node: Instruction, point: Point, sources: Sequence[Read]) -> Expr:
        type = node.element_type
        if isinstance(node, ops.Parameter):
            access = Access(self._inputs[node.number], flatten(point, node.dims))
            return scalar.from_memory(type, load(access.within_bounds()))
        if isinstance(node, ops.Constant):
            return scalar.literal(type, node.value.reshape(()))
        if isinstance(node, ops.Iota):
            return scalar.from_index(type, point[node.iota_dimension])
        values = [self._values[source.operand, source.point] for source in sources]
        return (
            _first_that_holds(sources, values)
            if isinstance(node, MOVES)
            else self._apply(node, values)
        )

    def _scalar(self, node: Instruction, operands: Sequence[Expr]) -> Expr:
        if isinstance(node, ops.Constant):
            return scalar.literal(node.element_type, node.value.reshape(()))
        return self._apply(node, operands)


def _box(points: int, axes: Sequence[Axis]) -> dict[Axis, Axis]:
    """Loops over so many consecutive iterations, by the loops that they stand for."""
    box: dict[Axis, Axis] = {}
    for axis in reversed(axes):
        extent = axis.extent if points % axis.extent == 0 and axis is not axes[0] else points
        box[axis] = Axis(axis.name, extent)
        points //= extent
    return dict(reversed(box.items()))


def _first_that_holds(sources: Sequence[Read], values: Sequence[Expr]) -> Expr:
    """A balanced tree of selects; once a read's conditions hold, so do those of the later ones."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return select(
        reduce(Expr.__and__, map(holds, sources[half - 1].conditions)),
        _first_that_holds(sources[:half], values[:half]),
        _first_that_holds(sources[half:], values[half:]),
    )


def _sum_of_products(node: Contract) -> tuple[Combiner, Combiner]:
    def add(left: Expr, right: Expr) -> Expr:
        return left | right if left.type is Type.BOOL else left + right

    def step(totals: Sequence[Expr], factors: Sequence[Expr]) -> list[Expr]:
        factors = factors[:2]
        if node.in_pairs:
            return [Expr("dot2", totals[0].type, (*factors, totals[0]))]
        if node.unsigned_quads is not None:
            unsigned, signed = factors[::-1] if node.unsigned_quads else factors
            return [Expr("dot4", totals[0].type, (unsigned, signed, totals[0]))]
        if totals[0].type.is_float:
            return [primitive("fma", *factors, totals[0])]
        return [add(totals[0], factors[0] * factors[1])]

    return step, lambda first, second: [add(first[0], second[0])]
