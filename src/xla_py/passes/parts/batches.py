"""Finds the dimensions along which a loop's problems have nothing to do with one another."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.targets import is_library_target
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.machine import Machine
from xla_py.passes.editing import split_as
from xla_py.passes.loops.state import Loop
from xla_py.passes.parts.finishing import waits_for_the_last

SOURCES = (ops.Iota, ops.Constant)
"""Any part of these can be made."""


class Array:
    """One array in a loop, under all the names that tuples give it."""

    __slots__ = ("nodes", "shape", "twins")

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.nodes: list[Instruction] = []
        """The ops that make or read it."""
        self.twins: list[Array] = []
        """Those that become it or that it becomes, across the edge of a loop or a branch."""

    @property
    def is_read_in_windows(self) -> bool:
        """Then a part can move its windows, and needs no copy."""
        return not self.twins and all(map(_is_movable_window, self.nodes))


class Batch(NamedTuple):
    dimensions: dict[Array, int]
    """Of the arrays that have it."""
    size: int
    """It divides each of those dimensions."""
    stops_early: bool
    """Whether some loop runs only until the batch's last problem has finished."""


class Flow:
    """The arrays of a flat loop, and of all that it calls."""

    def __init__(self, loop: Loop, machine: Machine) -> None:
        self.loop, self.machine = loop, machine
        self.results: dict[Instruction, Sequence[Array]] = {}
        self._inputs: dict[Instruction, Sequence[Array]] = {}
        self._tests: dict[Instruction, ops.While] = {}
        self._seen: set[tuple[Array, int]] = set()
        self._rule_of = functools.cache(lambda node: node.dimension_rule())
        self.may_be_split = all(map(_can_be_stacked, loop.node.shape.elements))
        self.state = self._read_loop(loop.node)

    def batches(self) -> Iterator[Batch]:
        """Each of those that the changing state has."""
        for array in self.changing(self.loop.node):
            for dimension, size in enumerate(array.shape.dims):
                is_new = size > 1 and (array, dimension) not in self._seen
                if is_new and (batch := self._batch_of(array, dimension)):
                    yield batch

    def changing(self, loop: ops.While) -> list[Array]:
        pairs = zip(self.results[loop], self.results[loop.body.root], strict=True)
        return [before for before, after in pairs if before is not after]

    def _read_loop(self, node: ops.While) -> Sequence[Array]:
        state = self.results[node] = _arrays(node.shape)
        self._read(node.condition, state)
        _pair(state, self._read(node.body, state))
        self._tests[node.condition.root] = node
        return state

    def _read(self, computation: Computation, given: Sequence[Array]) -> Sequence[Array]:
        elements: dict[Instruction, list[list[Array]]] = {}
        for node in computation:
            if isinstance(node, ops.Parameter):
                self.results[node] = given
            elif isinstance(node, ops.GetTupleElement):
                if (whole := node.operand) not in elements:
                    elements[whole] = split_as(whole.shape.elements, self.results[whole])
                self.results[node] = elements[whole][node.index]
            else:
                self.results[node] = self._read_op(node)
        return self.results[computation.root]

    def _read_op(self, node: Instruction) -> Sequence[Array]:
        inputs = [array for operand in node.operands for array in self.results[operand]]
        if isinstance(node, ops.Tuple):
            return inputs
        if isinstance(node, ops.While):
            _pair(inputs, self._read_loop(node))
            return self.results[node]
        results = _arrays(node.shape)
        if isinstance(node, ops.Conditional):
            for branch, operand in zip(node.branch_computations, node.branch_operands, strict=True):
                _pair(results, self._read(branch, self.results[operand]))
            return results
        self.may_be_split = self.may_be_split and _may_repeat(node)
        self._inputs[node] = inputs
        if not isinstance(node, SOURCES) or node.shape.is_tuple:
            for array in (*inputs, *results):
                array.nodes.append(node)
        return results

    def _batch_of(self, seed: Array, dimension: int) -> Batch | None:
        """Spreads a cut to all that must have it too. What an earlier try reached, failed."""
        dimensions, size = {seed: dimension}, seed.shape.dims[dimension]
        self._seen.add((seed, dimension))
        pending, wanted = [seed], dict[Instruction, list[int | None]]()
        loops: list[ops.While] = []
        for array in pending:
            d = dimensions[array]
            reached = [(twin, d) for twin in array.twins]
            for node in array.nodes:
                if node in wanted:
                    continue
                arrays, rule = self._around(node), self._rule_of(node)
                if not rule or not (found := rule.cut(arrays.index(array), d)):
                    return None
                factor, wanted[node] = found
                if not factor.role.is_parallel or None in wanted[node][len(self._inputs[node]) :]:
                    if node not in self._tests or not waits_for_the_last(
                        self._tests[node], self.machine
                    ):
                        return None
                    loops.append(self._tests[node])
                size = math.gcd(size, factor.size)
                pairs = zip(arrays, wanted[node], strict=True)
                reached += ((other, at) for other, at in pairs if at is not None)
            for other, at in reached:
                if dimensions.get(other) != at:
                    if other in dimensions or (other, at) in self._seen or not other.shape.size:
                        return None
                    self._seen.add((other, at))
                    dimensions[other] = at
                    pending.append(other)
        agrees = all(list(map(dimensions.get, self._around(n))) == wanted[n] for n in wanted)
        # Parts that make different numbers of trips could not agree on any other state.
        is_all_cut = all(array in dimensions for loop in loops for array in self.changing(loop))
        return Batch(dimensions, size, bool(loops)) if agrees and is_all_cut and size > 1 else None

    def _around(self, node: Instruction) -> list[Array]:
        return [*self._inputs[node], *self.results[node]]


def _is_movable_window(node: Instruction) -> bool:
    if not isinstance(node, ops.DynamicSlice) or node.has_start_vector:
        return False
    return node.operands[1].element_type is not ElementType.U64


def _arrays(shape: Shape) -> list[Array]:
    return [Array(leaf) for _, leaf in shape.leaves()] if shape.is_tuple else [Array(shape)]


def _pair(firsts: Sequence[Array], seconds: Sequence[Array]) -> None:
    for first, second in zip(firsts, seconds, strict=True):
        if first is not second:
            first.twins.append(second)
            second.twins.append(first)


def _may_repeat(node: Instruction) -> bool:
    """Whether every part may run it, on any thread. A user's function may mind either."""
    if isinstance(node, ops.CustomCall) and not is_library_target(node.custom_call_target):
        return False
    return not (node.has_side_effect or isinstance(node, ops.Collective))


def _can_be_stacked(shape: Shape) -> bool:
    return shape.is_array and shape.is_row_major and shape.element_type.kind is not Kind.COMPLEX
