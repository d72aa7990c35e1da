"""Buffer assignment: values whose lives do not overlap share a buffer, which removes moves."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, count

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.hlo.types import Array
from xla_py.machine import Machine
from xla_py.passes.planning.arena import Request, pack
from xla_py.passes.planning.liveness import Timeline
from xla_py.passes.planning.lodging import find_hosts
from xla_py.passes.planning.plan import (
    Buffer,
    Conditional,
    LiveArray,
    Move,
    Parts,
    Place,
    Plan,
    Space,
    Step,
    While,
)

_Life = tuple[int, int, int, LiveArray]
"""A start, an end, a number that breaks ties, and whose life it is."""


class _Buffer:
    """Values that share memory."""

    def __init__(self, value: LiveArray, number: int, is_writable: bool) -> None:
        self.nbytes, self.place, self.is_writable = value.nbytes, value.place, is_writable
        self.values = [value]
        self.suits_registers = False
        """Then it stays out of the caller's memory, which each trip would have to write."""
        self.lives: list[_Life] = []
        for start, end in sorted(value.lives.items()):
            if self.lives and start <= self.lives[-1][1]:
                start, earlier_end = self.lives.pop()[:2]
                end = max(end, earlier_end)
            self.lives.append((start, end, number, value))

    def settle(self) -> Buffer:
        """Tells the values their place, once it is known."""
        assert self.place is not None
        for value in self.values:
            value.place = self.place
        return Buffer(self.place, self.nbytes, self.lives[0][0], self.lives[-1][1], self.values)


def assign_buffers(module: Module, machine: Machine, donate: Collection[int] = ()) -> Plan:
    """Plans a fused and ordered module. The parameters in `donate` may be overwritten."""
    return _plan(module, machine, donate, [])


def _plan(
    module: Module, machine: Machine, donate: Collection[int], constants: list[Array]
) -> Plan:
    known = len(constants)
    plan, loops = _assign(module, machine, donate, constants, ())
    doubled = [node for node, loop in loops.items() if _should_double(node, loop, machine)]
    if not doubled:
        return plan
    del constants[known:]
    return _assign(module, machine, donate, constants, doubled)[0]


def _should_double(node: ops.While, loop: While, machine: Machine) -> bool:
    """Whether a loop spends real time copying its new state over its old."""
    moves = [step for step in loop.body if isinstance(step, Move)]
    moved = sum(move.source.nbytes for move in moves if not move.is_void)
    is_flat = not any(
        isinstance(step, While | Conditional | Parts) for step in (*loop.condition, *loop.body)
    )
    return moved >= machine.costly_move_bytes and is_flat and not node.condition.has_side_effect


def _assign(
    module: Module,
    machine: Machine,
    donate: Collection[int],
    constants: list[Array],
    doubled: Collection[ops.While],
) -> tuple[Plan, dict[ops.While, While]]:
    def plan_of(body: Computation) -> Plan:
        return _plan(Module(body.name, body), machine, (), constants)

    timeline = Timeline(plan_of, constants, doubled)
    steps: list[Step] = []
    numbers = count()
    arguments = [
        [
            timeline.define(leaf.nbytes, Place(Space.ARGUMENT, next(numbers)))
            for _, leaf in s.leaves()
        ]
        for s in module.signature.parameters
    ]
    results = timeline.hand_over(timeline.run(module.entry, arguments, steps), steps)
    timeline.mark(results)

    leaves = [value for values in arguments for value in values]
    donations = _choose_donations(module, donate)
    for number, result in enumerate(results):
        if number in donations:
            timeline.united.append([leaves[donations[number]], result])
        else:
            result.place = Place(Space.RESULT, number)
    donated = {value for number in donate for value in arguments[number]}
    given_back = {leaves[number] for number in donations.values()}
    buffers = _share(timeline, donated & given_back, machine)

    _lodge(buffers, module, timeline, machine)
    temporary = [buffer for buffer in buffers if buffer.place is None]
    offsets, size = pack([_request(buffer, machine) for buffer in temporary])
    for buffer, offset in zip(temporary, offsets, strict=True):
        buffer.place = Place(Space.ARENA, offset)
    placed = [buffer.settle() for buffer in buffers]
    return Plan(steps, constants, size, donations, placed), timeline.loops


def _lodge(buffers: list[_Buffer], module: Module, timeline: Timeline, machine: Machine) -> None:
    """A caller aligns a result only to its type, which does for kernels but not for a library."""
    leaves = enumerate(leaf for _, leaf in module.signature.result.leaves())
    aligned = {Place(Space.RESULT, i) for i, leaf in leaves if leaf.element_type.itemsize >= 4}
    # A shorter array is padded, and a result has no room for that.
    least = max(machine.min_lodger_bytes, machine.register_array_bytes + 1)
    large = [buffer for buffer in buffers if buffer.nbytes >= least]
    hosts = [buffer for buffer in large if buffer.place in aligned]
    lodgers = [b for b in large if b.place is None and timeline.called.isdisjoint(b.values)]
    requests = ([_request(buffer, machine) for buffer in side] for side in (lodgers, hosts))
    for lodger, host in find_hosts(*requests).items():
        lodgers[lodger].place = hosts[host].place


def _request(buffer: _Buffer, machine: Machine) -> Request:
    rest = machine.overlapped_steps if buffer.nbytes <= machine.max_overlapped_bytes else 0
    return Request(buffer.nbytes, buffer.lives[0][0], buffer.lives[-1][1] + rest)


def _choose_donations(module: Module, donate: Collection[int]) -> dict[int, int]:
    """Pairs results with donated parameters: as the module's aliases say, and then by shape."""
    signature = module.signature
    firsts = [0, *accumulate(len(list(shape.leaves())) for shape in signature.parameters)]
    offered = {
        (number, path): (firsts[number] + i, leaf)
        for number in donate
        for i, (path, leaf) in enumerate(signature.parameters[number].leaves())
        if leaf.nbytes
    }
    wanted = {path: (i, leaf) for i, (path, leaf) in enumerate(signature.result.leaves())}
    donations = {}
    for path, number, operand_path in module.input_output_alias:
        source = offered.get((number, operand_path))
        if source and path in wanted and wanted[path][1].identical(source[1]):
            donations[wanted.pop(path)[0]] = offered.pop((number, operand_path))[0]
    spare = defaultdict(list)
    for leaf, shape in reversed(offered.values()):
        spare[shape, shape.minor_to_major].append(leaf)
    for result, shape in wanted.values():
        if leaves := spare[shape, shape.minor_to_major]:
            donations[result] = leaves.pop()
    return donations


def _share(timeline: Timeline, donated: Collection[LiveArray], machine: Machine) -> list[_Buffer]:
    def is_writable(value: LiveArray) -> bool:
        return value.place is None or value.place.space is Space.RESULT or value in donated

    buffers = {v: _Buffer(v, i, is_writable(v)) for i, v in enumerate(timeline.values)}
    for value in (value for loop in timeline.loops.values() for value in loop.carried):
        buffers[value].suits_registers = 0 < value.nbytes <= machine.register_array_bytes

    def unite(first: LiveArray, second: LiveArray, is_optional: bool) -> None:
        small, large = sorted((buffers[first], buffers[second]), key=lambda b: len(b.lives))
        if small is large or (is_optional and not _can_share(small, large, timeline.may_share)):
            return
        for life in small.lives:
            bisect.insort(large.lives, life)
        large.values += small.values
        large.place = large.place or small.place
        large.suits_registers |= small.suits_registers
        buffers.update(dict.fromkeys(small.values, large))

    for first, *others in timeline.united:
        for other in others:
            unite(first, other, is_optional=False)
    # The moves that would run most often get the first claim.
    moves = sorted(timeline.moves, key=lambda entry: -entry[0])
    for source, target in (*(move for _, move in moves), *timeline.may_share):
        unite(source, target, is_optional=True)
    return list(dict.fromkeys(buffers.values()))


def _can_share(
    small: _Buffer, large: _Buffer, may_share: Collection[tuple[LiveArray, LiveArray]]
) -> bool:
    if not (small.is_writable and large.is_writable) or (small.place and large.place):
        return False
    if (small.place or large.place) and (small.suits_registers or large.suits_registers):
        return False
    for life in small.lives:
        for other in _overlapping(large.lives, life):
            if not (_hands_over(life, other, may_share) or _hands_over(other, life, may_share)):
                return False
    return True


def _overlapping(lives: Sequence[_Life], life: _Life) -> Iterator[_Life]:
    """Lives in one buffer never do more than touch, so both their starts and ends are in order."""
    for i in range(bisect.bisect_left(lives, life[0], key=lambda other: other[1]), len(lives)):
        if lives[i][0] > life[1]:
            return
        yield lives[i]


def _hands_over(
    earlier: _Life, later: _Life, may_share: Collection[tuple[LiveArray, LiveArray]]
) -> bool:
    return earlier[1] == later[0] and (earlier[3], later[3]) in may_share
