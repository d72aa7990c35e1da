"""Runs work early where that frees memory, as a weight's gradient frees its layer's activations."""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Blocks, Uninitialized
from xla_py.passes.planning.aliases import producer_of, unaliased

_WORTHWHILE_BYTES = 64 << 10
_WORTHWHILE_PEAK = 512 << 10
_MAX_SEARCH = 64
"""Of a task's steps, and of an array's readers. It keeps the pass linear."""

_NAMES = ops.Bitcast, ops.GetTupleElement
_INERT = frozenset((ops.Constant, ops.Parameter, ops.Tuple, Uninitialized, *_NAMES))


def freeing_early(computation: Computation) -> list[Instruction]:
    """The present order, but what frees memory runs sooner, and what only takes some, later."""
    order = computation.instructions
    if not any(isinstance(x, Blocks) and x.shape.nbytes >= _WORTHWHILE_BYTES for x in order):
        return order
    scheduler = _Scheduler(order, computation.root)
    if (peak := scheduler.peak_bytes(order)) < _WORTHWHILE_PEAK:
        return order
    found = scheduler.run()
    return found if scheduler.peak_bytes(found) < peak else order  # It is greedy, and may lose.


class _Scheduler:
    """A task is a kernel together with those that work only for it, such as its packing."""

    def __init__(self, order: list[Instruction], root: Instruction) -> None:
        self._order, self._root = order, root
        self._done: dict[Instruction, None] = {}
        self._waiting: set[Instruction] = set()
        """These run when they are first needed."""
        self._readers: dict[Instruction, list[Instruction]] = defaultdict(list)
        """Of each array, under any of its names."""
        self._read = {node: _arrays_read(node) for node in order}
        self._made = {node: _arrays_of(node) for node in order if _is_kernel(node)}
        self._given = set(filter(_is_given, order))
        for node in order:
            for array in () if _only_names(node) else self._read[node]:
                self._readers[array].append(node)

    def run(self) -> list[Instruction]:
        for node in self._order:
            if node in self._done or node in self._waiting:
                continue
            if self._can_wait(node):
                self._waiting.add(node)
                continue
            self._done.update(dict.fromkeys(post_order([node], self._missing)))
            recent = [] if isinstance(node, (ops.Parameter, ops.Constant, *_NAMES)) else [node]
            while recent:
                for last in self._affected_by(recent.pop()):
                    if (task := self._task(last)) and self._gain(task) >= _WORTHWHILE_BYTES:
                        self._done.update(dict.fromkeys(task))
                        recent += (step for step in task if step in self._made)
        return list(self._done | dict.fromkeys(self._order))

    def peak_bytes(self, order: list[Instruction]) -> int:
        position = {node: i for i, node in enumerate(order)}
        changes = [0] * (len(order) + 1)
        for node in order:
            for array in self._made.get(node, ()):
                if (readers := self._readers[array]) and self._root not in readers:
                    changes[position[node]] += array.shape.nbytes
                    changes[max(map(position.__getitem__, readers)) + 1] -= array.shape.nbytes
        return max(accumulate(changes))

    def _can_wait(self, node: Instruction) -> bool:
        """Whether it only takes memory, as a fill does, or the packing of a parameter."""
        if isinstance(node, _NAMES):
            return bool(node.users) and node.operand in self._waiting
        is_large = isinstance(node, Blocks) and node.shape.nbytes >= _WORTHWHILE_BYTES
        is_read = bool(node.users) and self._root not in node.users
        return is_large and is_read and self._given.issuperset(node.operands)

    def _missing(self, node: Instruction) -> list[Instruction]:
        return [operand for operand in node.operands if operand not in self._done]

    def _affected_by(self, node: Instruction) -> list[Instruction]:
        """The ends of the tasks that may be ready now, or be an array's last reader."""
        found: dict[Instruction, None] = {}
        large = (x for x in self._read[node] if 4 * x.shape.nbytes >= _WORTHWHILE_BYTES)
        for array in (*large, *_arrays_of(node)):
            readers = self._readers[array]
            for reader in readers if len(readers) <= _MAX_SEARCH else ():
                for _ in range(3):
                    if reader in self._done or reader not in self._made:
                        break
                    found[reader] = None
                    following = {r for own in self._made[reader] for r in self._readers[own]}
                    if len(following) != 1:
                        break
                    (reader,) = following
        return list(found)

    def _task(self, last: Instruction) -> list[Instruction]:
        """All that must still run for it, operands first; nothing if that is much, or is stuck."""
        task: dict[Instruction, None] = {}
        done, budget = self._done, _MAX_SEARCH
        stack = [last] if last not in done else []
        while stack:
            node = stack[-1]
            if (type(node) not in _INERT and node not in self._made) or (budget := budget - 1) < 0:
                return []
            if waiting := [x for x in node.operands if x not in done and x not in task]:
                stack += waiting
            else:
                task[stack.pop()] = None
        return list(task)

    def _gain(self, task: list[Instruction]) -> int:
        kernels = {node for node in task if node in self._made}
        made = {array for kernel in kernels for array in self._made[kernel]}
        read = {array for kernel in kernels for array in self._read[kernel]} - made
        freed = [x for x in read - self._given if not self._is_needed_after(x, kernels)]
        gain = sum([array.shape.nbytes for array in freed])
        if gain < _WORTHWHILE_BYTES:
            return 0
        given_out = set()
        for array in made:
            readers = self._readers[array]
            if array is self._root or self._root in readers:
                given_out.add(array.shape.nbytes)
            if any(reader is not self._root and reader not in kernels for reader in readers):
                gain -= array.shape.nbytes
        for array in read & self._given if given_out else ():
            is_replaced = array.dims and array.shape.nbytes in given_out
            if is_replaced and self._is_needed_after(array, kernels):
                return 0  # Its new value could take its place, but only after the other readers.
        return gain

    def _is_needed_after(self, array: Instruction, kernels: set[Instruction]) -> bool:
        readers = self._readers[array]
        if len(readers) > _MAX_SEARCH:
            return True
        return not kernels.issuperset([reader for reader in readers if reader not in self._done])


def _arrays_read(node: Instruction) -> list[Instruction]:
    operands = node.operands
    if type(node) is ops.Conditional:
        operands = tuple(
            x for o in operands for x in (o.operands if type(o) is ops.Tuple else (o,))
        )
    return list(dict.fromkeys(map(unaliased, operands)))


def _is_kernel(node: Instruction) -> bool:
    """A branch counts as one: a convolution's gradient may end in one, which reads its images."""
    return type(node) is Blocks or (type(node) is ops.Conditional and not node.has_side_effect)


def _only_names(node: Instruction) -> bool:
    if type(node) is ops.Tuple:
        return bool(node.users) and all(type(user) is ops.Conditional for user in node.users)
    return isinstance(node, _NAMES)


def _arrays_of(node: Instruction) -> list[Instruction]:
    return list(node.users) if node.shape.is_tuple else [node]


def _is_given(array: Instruction) -> bool:
    return isinstance(producer_of(array), ops.Parameter | ops.Constant)
