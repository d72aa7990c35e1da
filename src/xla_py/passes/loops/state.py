"""A `while` seen as a list of carried values, which can be added and dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Parts
from xla_py.hlo.shape import Shape
from xla_py.passes.dce import remove_dead
from xla_py.passes.editing import element, make_tuple


def loops_in(computation: Computation) -> Iterator[Loop]:
    """The loops that carry anything. Each must have its body and condition to itself."""
    for node in computation:
        if isinstance(node, ops.While) and node.parent is not None and any(node.shape.leaves()):
            yield Loop(node)


class Loop:
    """Puts a loop in flat form, and keeps it so.

    In that form the state is a tuple of arrays and tokens; `tuple` instructions make it, and only
    `get-tuple-element` reads it. The `while` is changed in place, and so keeps its turn among side
    effects.
    """

    def __init__(self, node: ops.While) -> None:
        assert node.parent is not None
        self.node = node
        self.outer: Computation = node.parent
        self.body: Computation = node.body
        self.condition: Computation = node.condition
        self.states: tuple[Instruction, ...] = (
            node,
            self.body.parameters[0],
            self.condition.parameters[0],
        )
        """The state as the code after the loop, the body and the condition see it."""
        self.was_flattened = not self._is_flat()
        if self.was_flattened:
            self._flatten()

    @property
    def inits(self) -> tuple[Instruction, ...]:
        return self.node.operands[0].operands

    @property
    def nexts(self) -> tuple[Instruction, ...]:
        return self.body.root.operands

    def invariant_carries(self) -> set[int]:
        """Those that the body passes on untouched."""
        return {i for i, value in enumerate(self.nexts) if read_index(value, self.states[1]) == i}

    def keep(self, indices: Sequence[int]) -> None:
        """Drops the other carries, which only each other's next values may still need."""
        inits, nexts = self.inits, self.nexts
        self._set_state([inits[i] for i in indices], [nexts[i] for i in indices])
        renumbered = {old: new for new, old in enumerate(indices)}
        for computation in (self.body, self.condition):
            remove_dead(computation)
        for state in self.states:
            for read in reads(state):
                if read.index in renumbered:
                    read.index = renumbered[read.index]
                else:
                    self.outer.remove(read)
        self._set_shape([self.node.shape.elements[i] for i in indices])

    def add_invariants(self, values: Sequence[Instruction]) -> None:
        """Carries values of the outer computation, after the others."""
        first = len(self.inits)
        self._set_shape([*self.node.shape.elements, *(value.shape for value in values)])
        passed_on = [element(self.states[1], first + i) for i in range(len(values))]
        self._set_state([*self.inits, *values], [*self.nexts, *passed_on])

    def add_carry(self, init: Instruction) -> Instruction:
        """A new last carry, as the body sees it. It is passed on, until `set_next`."""
        self.add_invariants([init])
        return self.nexts[-1]

    def set_init(self, index: int, value: Instruction) -> None:
        self._set_state([*self.inits[:index], value, *self.inits[index + 1 :]], self.nexts)

    def set_next(self, index: int, value: Instruction) -> None:
        self._set_state(self.inits, [*self.nexts[:index], value, *self.nexts[index + 1 :]])

    def _set_state(self, inits: Sequence[Instruction], nexts: Sequence[Instruction]) -> None:
        old_init, old_root = self.node.operands[0], self.body.root
        self.outer.set_operands(self.node, [make_tuple(inits)])
        self.body.root = make_tuple(nexts)
        for computation, old in ((self.outer, old_init), (self.body, old_root)):
            if computation.is_dead(old):
                computation.remove(old)

    def _set_shape(self, elements: Sequence[Shape]) -> None:
        shape = Shape.tuple_of(elements)
        for state in self.states:
            state.shape = shape

    def _is_flat(self) -> bool:
        return (
            isinstance(self.node.operands[0], ops.Tuple)
            and isinstance(self.body.root, ops.Tuple)
            and self.node is not self.outer.root
            and not any(shape.is_tuple for shape in self.node.shape.elements)
            and all(isinstance(u, ops.GetTupleElement) for s in self.states for u in s.users)
        )

    def _flatten(self) -> None:
        nested = [state.shape for state in self.states]
        self._set_state(leaves(self.node.operands[0]), leaves(self.body.root))
        self._set_shape([shape for _, shape in self.node.shape.leaves()])
        for state, shape in zip(self.states, nested, strict=True):
            assert state.parent is not None
            if state.users or state is state.parent.root:
                parts = (element(state, i) for i in range(len(state.shape.elements)))
                substitute(state, assembled(shape, parts))


class SharedInputs:
    """The operands of a `parts`, which to hoisting are a loop's invariants."""

    def __init__(self, node: Parts) -> None:
        self._node = node

    @property
    def inits(self) -> tuple[Instruction, ...]:
        return self._node.operand.operands

    def invariant_carries(self) -> set[int]:
        return set(range(len(self.inits)))

    def add_invariants(self, values: Sequence[Instruction]) -> None:
        self._set([*self.inits, *values])

    def drop_unread(self) -> None:
        taken = reads(self._node.body.parameters[0])
        self._set([self.inits[read.index] for read in taken])
        for index, read in enumerate(taken):
            read.index = index

    def _set(self, values: Sequence[Instruction]) -> None:
        outer, old = self._node.parent, self._node.operand
        assert outer is not None
        outer.set_operands(self._node, [make_tuple(values)])
        self._node.body.parameters[0].shape = self._node.operand.shape
        if outer.is_dead(old):
            outer.remove(old)


def reads(state: Instruction) -> list[ops.GetTupleElement]:
    return [user for user in state.users if isinstance(user, ops.GetTupleElement)]


def read_index(node: Instruction, state: Instruction) -> int | None:
    """Which element of `state` the instruction reads, if that is what it does."""
    if isinstance(node, ops.GetTupleElement) and node.operands[0] is state:
        return node.index
    return None


def leaves(node: Instruction) -> list[Instruction]:
    if not node.shape.is_tuple:
        return [node]
    return [leaf for i in range(len(node.shape.elements)) for leaf in leaves(element(node, i))]


def assembled(shape: Shape, parts: Iterator[Instruction]) -> Instruction:
    """The inverse of `leaves`."""
    if not shape.is_tuple:
        return next(parts)
    return make_tuple([assembled(inner, parts) for inner in shape.elements])


def substitute(old: Instruction, new: Instruction) -> None:
    """Replaces `old`, and forwards what was read from it if `new` is made of tuples."""
    computation = old.parent
    assert computation is not None
    pending = [(old, new)]
    while pending:
        old, new = pending.pop()
        taken = reads(old) if isinstance(new, ops.Tuple) else []
        computation.replace(old, new)
        pending += [(read, new.operands[read.index]) for read in taken]
