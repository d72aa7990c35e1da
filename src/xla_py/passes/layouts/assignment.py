"""Gives every array a layout, and inserts a copy wherever two demands conflict.

This is the part that all backends share. What a backend's own ops need is a `Constraints`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Union

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation, Parameter
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape, row_major
from xla_py.machine.costs import LIKELY_TRIPS
from xla_py.passes.layouts.bitcasts import expand_bitcasts
from xla_py.passes.layouts.orders import (
    Order,
    all_row_major,
    convert_leaves,
    pin_signature,
    rewire,
    set_root,
)
from xla_py.passes.layouts.solver import Solver, Variable

_KEEPS_LAYOUT = (
    ops.Elementwise,
    ops.Concatenate,
    ops.DynamicSlice,
    ops.DynamicUpdateSlice,
    ops.Pad,
    ops.Reverse,
    ops.Slice,
)
_TAKES_ANY_LAYOUT = (ops.Broadcast, ops.Constant, ops.Iota)
_PASSES_OPERAND_ON = (ops.AddDependency, ops.Domain, ops.OptBarrier)


class Demands(NamedTuple):
    """The layouts that an instruction must have, written on its shapes."""

    operands: Sequence[Shape]
    result: Shape


@dataclass(frozen=True)
class Constraints:
    """What a backend's ops need. An op that neither this nor the shared rules name is row-major."""

    demands: Mapping[type[Instruction], Callable[[Any], Demands]]
    keeps_layout: tuple[type[Instruction], ...] = ()
    """More ops that work in any layout, if their results and operands of that rank share it."""


def assign_layouts(module: Module, constraints: Constraints) -> bool:
    """Discards all layouts but the demanded ones and chooses anew, which counts as a change."""
    pin_signature(module)
    nodes = _all_instructions(module)
    if any(type(node) is ops.Bitcast for node in nodes):
        expand_bitcasts(module)
        nodes = _all_instructions(module)
    demands = {
        node: constraints.demands[type(node)](node)
        for node in nodes
        if type(node) in constraints.demands
    }
    if all(
        all_row_major(shape)
        for operands, result in (module.signature, *demands.values())
        for shape in (*operands, result)
    ):
        _make_row_major(nodes)
    else:
        _Assignment(module, demands, _KEEPS_LAYOUT + constraints.keeps_layout).apply()
    return True


def _all_instructions(module: Module) -> list[Instruction]:
    return [node for computation in module.computations for node in computation]


def _make_row_major(nodes: list[Instruction]) -> None:
    known: dict[int, tuple[Shape, Shape]] = {}  # By identity, with the key's object kept alive.
    for node in nodes:
        shape = node.shape
        if shape.dims or shape.elements:
            if id(shape) not in known:
                known[id(shape)] = shape, _laid_out(shape, None)
            node.shape = known[id(shape)][1]


Tree = Union[Variable, tuple["Tree", ...], None]  # noqa: UP007
"""A value's variables, nested as its tuples are. Below rank 2 there is nothing to choose."""


def _laid_out(shape: Shape, tree: Tree) -> Shape:
    if shape.elements:
        trees = tree if isinstance(tree, tuple) else (None,) * len(shape.elements)
        return Shape.tuple_of(map(_laid_out, shape.elements, trees))
    order = tree.solution if isinstance(tree, Variable) else row_major(len(shape.dims))
    if not order or (shape.layout and shape.layout.minor_to_major == order):
        return shape
    return shape.with_layout(order)


def _tree(shape: Shape, variable: Callable[[Shape], Variable]) -> Tree:
    if shape.is_tuple:
        return tuple(_tree(element, variable) for element in shape.elements)
    return variable(shape) if shape.rank > 1 else None


def _free(shape: Shape) -> Tree:
    return _tree(shape, lambda leaf: Variable(leaf.rank))


def _variables(tree: Tree) -> list[Variable]:
    if isinstance(tree, tuple):
        return [variable for element in tree for variable in _variables(element)]
    return [] if tree is None else [tree]


class _Assignment:
    """States a module's layout problem, solves it, and rewrites the module to suit."""

    def __init__(
        self,
        module: Module,
        demands: dict[Instruction, Demands],
        keeps_layout: tuple[type[Instruction], ...],
    ) -> None:
        self._solver = Solver()
        self._demands, self._keeps_layout = demands, keeps_layout
        self._trees: dict[Instruction, Tree] = {}
        self._wanted: dict[Instruction, Sequence[Tree]] = {}
        """For each operand, how the instruction takes it; None takes it as it comes."""
        self._results: dict[Computation, Tree] = {}

        computations = module.computations
        self._frequencies = _frequencies(computations)
        for computation in computations:
            for node in computation:
                self._trees[node], self._wanted[node] = self._relate(node)
                for operand, wanted in zip(node.operands, self._wanted[node], strict=False):
                    self._tie(operand, wanted)
            self._results[computation] = _free(computation.root.shape)
            self._tie(computation.root, self._results[computation])
        parameters, result = module.signature
        self._bind(module.entry, [*map(self._demanded, parameters)], self._demanded(result))

    def _relate(self, node: Instruction) -> tuple[Tree, Sequence[Tree]]:
        """The variables of the result, and those that the operands are wanted in."""
        operands = [self._trees[operand] for operand in node.operands]
        if node in self._demands:
            return self._meet(node, self._demands[node])
        if isinstance(node, ops.Tuple):
            return tuple(operands), ()
        if isinstance(node, ops.GetTupleElement):
            assert isinstance(operands[0], tuple)
            return operands[0][node.index], ()
        if isinstance(node, _PASSES_OPERAND_ON):
            return operands[0], ()

        result = _free(node.shape)
        if isinstance(node, (Parameter, *_TAKES_ANY_LAYOUT)):
            return result, ()
        if isinstance(node, self._keeps_layout):
            return self._one_layout(node)
        if isinstance(node, ops.Copy):
            for source, copy in zip(_variables(operands[0]), _variables(result), strict=True):
                self._hint_transposition(source, copy, range(copy.rank))
            return result, ()
        if isinstance(node, ops.Transpose):
            if isinstance(operands[0], Variable) and isinstance(result, Variable):
                self._hint_transposition(operands[0], result, node.dimensions)
            return result, ()
        if isinstance(node, ops.Reduce):
            return self._reduction(node)
        if isinstance(node, ops.While):
            self._bind(node.body, [result], result)
            self._bind(node.condition, [result], None)
            return result, [result]
        if isinstance(node, ops.Call | ops.Fusion | ops.Conditional):
            wanted = [_free(operand.shape) for operand in node.operands]
            for i, callee in enumerate(node.callees):
                is_branch = isinstance(node, ops.Conditional)
                self._bind(callee, [wanted[i + 1]] if is_branch else wanted, result)
            return result, wanted
        plain = [operand.shape.without_layouts() for operand in node.operands]
        return self._meet(node, Demands(plain, node.shape.without_layouts()))

    def _meet(self, node: Instruction, demands: Demands) -> tuple[Tree, Sequence[Tree]]:
        for callee in node.callees:
            parameters = [self._demanded(p.shape.without_layouts()) for p in callee.parameters]
            self._bind(callee, parameters, self._demanded(callee.root.shape.without_layouts()))
        return self._demanded(demands.result), [*map(self._demanded, demands.operands)]

    def _one_layout(self, node: Instruction) -> tuple[Tree, Sequence[Tree]]:
        rank = next(node.shape.leaves())[1].rank
        shared = Variable(rank)
        wanted = [shared if 1 < rank == o.shape.rank else None for o in node.operands]
        return _tree(node.shape, lambda _: shared), wanted

    def _reduction(self, node: ops.Reduce) -> tuple[Tree, Sequence[Tree]]:
        kept = node.kept_dims
        inputs, outputs = Variable(node.operand.shape.rank), Variable(len(kept))
        self._solver.hint(inputs, outputs, lambda o: tuple(kept.index(d) for d in o if d in kept))
        wanted = [inputs if operand.shape.rank > 1 else None for operand in node.operands]
        return _tree(node.shape, lambda _: outputs), wanted

    def _hint_transposition(self, source: Variable, result: Variable, dims: Sequence[int]) -> None:
        """Suggests the orders under which no element moves."""

        def to_result(order: Order) -> Order:
            return tuple(map(dims.index, order))

        def to_source(order: Order) -> Order:
            return tuple(dims[d] for d in order)

        self._solver.hint(source, result, to_result)
        self._solver.hint(result, source, to_source)

    def _demanded(self, shape: Shape) -> Tree:
        return _tree(shape, lambda leaf: self._solver.demanded(leaf.minor_to_major))

    def _bind(self, callee: Computation, parameters: Sequence[Tree], result: Tree) -> None:
        inside = (*(self._trees[p] for p in callee.parameters), self._results[callee])
        for a, b in zip(_variables(inside), _variables((*parameters, result)), strict=True):
            self._solver.merge(a, b)

    def _tie(self, value: Instruction, wanted: Tree) -> None:
        if wanted is not None:
            assert value.parent is not None
            sizes = [leaf.nbytes for _, leaf in value.shape.leaves() if leaf.rank > 1]
            have = _variables(self._trees[value])
            for a, b, size in zip(have, _variables(wanted), sizes, strict=True):
                self._solver.tie(a, b, max(size, 1) * self._frequencies[value.parent])

    def apply(self) -> None:
        self._solver.solve()
        for node, tree in self._trees.items():
            node.shape = _laid_out(node.shape, tree)

        copies: dict[tuple[Instruction, Order], Instruction] = {}

        def copy(value: Instruction, _: Shape, want: Shape) -> Instruction:
            key = value, want.minor_to_major
            if key not in copies:
                copies[key] = ops.Copy(value, shape=want)
            return copies[key]

        def converted(value: Instruction, wanted: Tree) -> Instruction:
            if wanted is None:
                return value
            return convert_leaves(value, value.shape, _laid_out(value.shape, wanted), copy)

        for node, wanted in self._wanted.items():
            if wanted and node.parent is not None:
                rewire(node, [*map(converted, node.operands, wanted)])
        for computation, result in self._results.items():
            set_root(computation, converted(computation.root, result))


def _frequencies(computations: list[Computation]) -> dict[Computation, int]:
    """A guess at how often each computation runs."""
    frequencies = dict.fromkeys(computations, 1)
    for computation in reversed(computations):
        for node in computation:
            trips = LIKELY_TRIPS if isinstance(node, ops.While) else 1
            for callee in node.callees:
                frequencies[callee] = max(frequencies[callee], frequencies[computation] * trips)
    return frequencies
