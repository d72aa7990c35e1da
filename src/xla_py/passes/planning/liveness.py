"""Lists a module's steps and the time for which each value lives.

Every hand-over of an array (into a loop, round it, out of a branch, into an update, to the caller)
is written as a move, which is always right. Buffer assignment then removes those that it can.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.indexing import is_indexable
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES
from xla_py.hlo.ops import internal
from xla_py.hlo.ops.internal import Blocks, Uninitialized
from xla_py.hlo.shape import Shape, ShapeIndex
from xla_py.hlo.types import Array, ElementType
from xla_py.passes.editing import split_as
from xla_py.passes.planning.plan import (
    Call,
    Conditional,
    Launch,
    LiveArray,
    Move,
    Parts,
    Place,
    Plan,
    Space,
    Step,
    While,
)


@dataclass
class _Region:
    """A loop, or one branch of a conditional."""

    start: int
    fork: int | None = None
    """When the conditional chose; None for a loop."""
    outer_values: dict[LiveArray, None] = field(default_factory=dict)


class Timeline:
    def __init__(
        self,
        plan_of: Callable[[Computation], Plan],
        constants: list[Array],
        doubled: Collection[ops.While] = (),
    ) -> None:
        self._plan_of, self._constants = plan_of, constants
        self._doubled = doubled
        """Loops that make two trips per turn, so that two buffers can swap roles without a move."""
        self.loops: dict[ops.While, While] = {}
        self.values: list[LiveArray] = []
        self.moves: list[tuple[int, Move]] = []
        """Each with the number of loops and branches around it."""
        self.united: list[list[LiveArray]] = []
        """Values that are by their nature one buffer."""
        self.may_share: dict[tuple[LiveArray, LiveArray], None] = {}
        """A step's operand and result that can be one buffer, if the operand dies there."""
        self.called: set[LiveArray] = set()
        """Values that custom calls see."""
        self._now = 0
        self._regions: list[_Region] = []

    def define(self, nbytes: int, place: Place | None = None) -> LiveArray:
        self.values.append(LiveArray(nbytes, self._now, len(self._regions), place))
        return self.values[-1]

    def use(self, value: LiveArray) -> None:
        start, end = value.born, self._now
        for region in self._regions[value.depth :]:
            if region.fork is None:
                region.outer_values[value] = None  # The next iteration needs it too.
                break
            # It need not live through the branches that are not taken.
            value.lives[start] = max(value.lives.get(start, 0), region.fork)
            start = region.start
        value.lives[start] = max(value.lives.get(start, 0), end)

    def mark(self, values: Sequence[LiveArray] = ()) -> int:
        """Moves to the next moment, which needs `values`."""
        self._now += 1
        for value in values:
            self.use(value)
        return self._now

    def move(self, source: LiveArray, steps: list[Step], place: Place | None = None) -> LiveArray:
        self.mark([source])
        move = Move(source, self.define(source.nbytes, place))
        steps.append(move)
        self.moves.append((len(self._regions), move))
        self.may_share[move] = None
        return move.target

    def hand_over(self, sources: Sequence[LiveArray], steps: list[Step]) -> list[LiveArray]:
        """Moves as if all at once, so that the targets may be the sources' buffers, permuted."""
        spares = [self.move(source, steps) for source in sources]
        return [self.move(spare, steps) for spare in spares]

    def run(
        self, computation: Computation, arguments: Sequence[list[LiveArray]], steps: list[Step]
    ) -> list[LiveArray]:
        """Adds the steps of a computation; takes and gives the leaves of tuples."""
        leaves: dict[Instruction, list[LiveArray]] = {}
        elements: dict[Instruction, list[list[LiveArray]]] = {}
        for node in computation:
            if isinstance(node, ops.GetTupleElement):
                if (whole := node.operand) not in elements:
                    elements[whole] = split_as(whole.shape.elements, leaves[whole])
                leaves[node] = elements[whole][node.index]
            elif isinstance(node, ops.Parameter):
                leaves[node] = arguments[node.number]
            else:
                leaves[node] = self._step(node, [leaves[o] for o in node.operands], steps)
        return leaves[computation.root]

    def _step(
        self, node: Instruction, operands: list[list[LiveArray]], steps: list[Step]
    ) -> list[LiveArray]:
        match node:
            case ops.Tuple() | ops.Bitcast():
                return [value for values in operands for value in values]
            case ops.AfterAll() | Uninitialized():
                self.mark()
                return [self.define(node.shape.nbytes)]
            case ops.Constant():
                # Transposed, so that its row-major order is the order of its layout.
                self._constants.append(node.value.transpose(node.shape.minor_to_major[::-1]))
                return [
                    self.define(node.shape.nbytes, Place(Space.CONSTANT, len(self._constants) - 1))
                ]
            case Blocks() | ops.CustomCall():
                return self._call(node, operands, steps)
            case ops.While():
                return self._loop(node, operands[0], steps)
            case ops.Conditional():
                return self._branch(node, operands, steps)
            case internal.Parts():
                self.mark(operands[0])
                results = [self.define(x.nbytes) for x in node.shape.elements]
                status = self.define(4)
                steps.append(Parts(node, operands[0], results, status, self._plan_of(node.body)))
                self.called.update(operands[0], results)  # It may hand them to a library.
                return results
        advice = "a pipeline of your own must end with the backend's: [my_pass, *PIPELINE]"
        is_unfused = is_indexable(node) or isinstance(node, HEROES)
        node.unsupported("this backend cannot compile the op", advice if is_unfused else "")

    def _call(
        self, node: Blocks | ops.CustomCall, operands: list[list[LiveArray]], steps: list[Step]
    ) -> list[LiveArray]:
        operands = [list(values) for values in operands]
        updated: dict[ShapeIndex, LiveArray] = {}
        for path, number, operand_path in node.output_to_operand_aliasing:
            leaf = _first_leaf(node.operands[number].shape, operand_path)
            for i, (inner, _) in enumerate(node.shape.at(path).leaves(path), leaf):
                updated[inner] = operands[number][i] = self.move(operands[number][i], steps)
        inputs = [value for values in operands for value in values]
        self.mark(inputs)
        results = {p: updated.get(p) or self.define(s.nbytes) for p, s in node.shape.leaves()}
        if isinstance(node, ops.CustomCall):
            steps.append(Call(node, [*inputs, *results.values()]))
            self.called.update(inputs, results.values())
            return list(results.values())
        steps.append(Launch(node, inputs, list(results.values())))
        for path, number, _ in node.may_overwrite:
            if inputs.count(inputs[number]) == 1:
                self.may_share[inputs[number], results[path]] = None
        return list(results.values())

    def _loop(
        self, node: ops.While, initial: list[LiveArray], steps: list[Step]
    ) -> list[LiveArray]:
        fixed = _unchanged_leaves(node.body)
        carried = [i for i in range(len(initial)) if i not in fixed]

        def state(values: Sequence[LiveArray]) -> list[LiveArray]:
            changed = dict(zip(carried, values, strict=True))
            return [changed.get(i, value) for i, value in enumerate(initial)]

        def renewed(values: Sequence[LiveArray]) -> list[LiveArray]:
            self.mark()
            return [self.define(value.nbytes) for value in values]

        entering = [self.move(initial[i], steps) for i in carried]
        self.mark(entering)
        region = _Region(self._now)
        self._regions.append(region)
        condition: list[Step] = []
        tested = renewed(entering)
        (predicate,) = self.run(node.condition, [state(tested)], condition)
        self.mark([predicate, *tested])
        body: list[Step] = []
        current = renewed(entering)
        results = self.run(node.body, [state(current)], body)
        results = [results[i] for i in carried]
        if node in self._doubled:
            halfway = state(results)

            def second_trip(steps: list[Step]) -> list[LiveArray]:
                after = self.run(node.body, [halfway], steps)
                return [after[i] for i in carried]

            (again,) = self.run(node.condition, [halfway], body)
            results = self._choose(again, True, [second_trip, lambda _: results], body)
        returning = self.hand_over(results, body)
        self.mark(returning)
        self._regions.pop()
        self.mark(list(region.outer_values))
        self.loops[node] = While(condition, predicate, body, entering)
        steps.append(self.loops[node])
        leaving = renewed(entering)
        self.united += map(list, zip(entering, tested, current, returning, leaving, strict=True))
        return state(leaving)

    def _branch(
        self, node: ops.Conditional, operands: list[list[LiveArray]], steps: list[Step]
    ) -> list[LiveArray]:
        pairs = zip(node.branch_computations, operands[1:], strict=True)
        branches = [partial(self.run, computation, [argument]) for computation, argument in pairs]
        is_predicate = node.selector.element_type is ElementType.PRED
        return self._choose(operands[0][0], is_predicate, branches, steps)

    def _choose(
        self,
        selector: LiveArray,
        is_predicate: bool,
        branches: Sequence[Callable[[list[Step]], list[LiveArray]]],
        steps: list[Step],
    ) -> list[LiveArray]:
        fork = self.mark([selector])
        bodies: list[list[Step]] = [[] for _ in branches]
        results = []
        for branch, body in zip(branches, bodies, strict=True):
            self._regions.append(_Region(self.mark(), fork))
            results.append(self.hand_over(branch(body), body))
            self.mark(results[-1])
            self._regions.pop()
        steps.append(Conditional(selector, is_predicate, bodies))
        self.mark()
        leaving = [self.define(value.nbytes) for value in results[0]]
        self.united += map(list, zip(*results, leaving, strict=True))
        return leaving


def _leaf_count(shape: Shape) -> int:
    return sum(map(_leaf_count, shape.elements)) if shape.is_tuple else 1


def _first_leaf(shape: Shape, path: ShapeIndex) -> int:
    return [leaf_path >= path for leaf_path, _ in shape.leaves()].count(False)


def _unchanged_leaves(body: Computation) -> set[int]:
    """The parts of a loop's state that its body only passes on."""
    (state,), fixed, first = body.parameters, set[int](), 0
    for i, node in enumerate(body.root.operands if isinstance(body.root, ops.Tuple) else ()):
        count = _leaf_count(node.shape)
        if isinstance(node, ops.GetTupleElement) and node.operand is state and node.index == i:
            fixed.update(range(first, first + count))
        first += count
    return fixed
