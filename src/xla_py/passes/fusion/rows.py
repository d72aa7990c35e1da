"""Row fusion: fusions that split into the same rows become one kernel, run block by block.

Softmax, layer norm, a matrix product with what feeds it and what follows it, and attention all
become single kernels this way, and the arrays between their fusions shrink to one block's worth.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Contract
from xla_py.machine import Machine, costs
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.accesses import Accesses
from xla_py.passes.fusion.blocking import (
    Grain,
    blocks_needed,
    choose_block_rows,
    ends_unevenly,
    explain_blocks,
    most_blocks,
)
from xla_py.passes.fusion.clusters import Cluster
from xla_py.passes.fusion.outlining import ALIASES, on_one_core, rewrite_control_flow
from xla_py.passes.fusion.wrapping import Group, Result, result_of, wrap_groups
from xla_py.passes.registry import register
from xla_py.support.units import size as size_text

_SLOW_READER = 24
"""It takes so many times as long as reading the array does."""

_ROOM_FOR_FORMULAS = 8
"""Cutting a long formula in two stores a hundred arrays, which is worse than a slower compile.
A long chain of products would instead keep alive all that its weights' gradients read."""

_ROOM_FOR_SCORES = 3
"""Attention's two passes can overfill a kernel, and a cut would store what dwarfs all it reads."""

_MAX_UPDATES = 16
"""A chain of updates is followed so far back, which keeps the pass linear."""


@register("fuse-rows")
@for_machine(Machine)
def fuse_rows(module: Module, machine: Machine) -> bool:
    """Wraps every fusion, alone or with others, in a `blocks` kernel."""
    shared, serial = Grouping(machine), set(on_one_core(module))
    alone = Grouping(replace(machine, cores=1)) if serial else shared
    return rewrite_control_flow(
        module, lambda each: _group(each, alone if each in serial else shared)
    )


def group_fusions(module: Module, grouping: Grouping) -> bool:
    return rewrite_control_flow(module, lambda computation: _group(computation, grouping))


class Grouping:
    """What to join, and how long a block is, for cores with caches. A backend may override each."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.grain = functools.cache(lambda fused: Grain(Accesses(fused), machine))

    def obstacle(self, producer: RowKernel, reader: RowKernel, rows: int, widest: int) -> str:
        """Why two kernels should stay apart, given their common rows and their widest array."""
        machine = self.machine
        if rows == 1:
            return "they do not split into the same rows"
        blocks = most_blocks(producer.grains + reader.grains, rows)
        for kernel in (producer, reader):
            alone = most_blocks(kernel.grains, kernel.rows)
            if blocks < min(blocks_needed(kernel.grains, machine), alone):
                return "too few blocks would be left for the cores"
            if alone >= 2 * blocks and ends_unevenly(kernel.grains, blocks, machine):
                return "cores would wait for the last few blocks"
        limit = machine.slab_bytes
        if widest >= machine.uncached_bytes:  # It gains from blocks of any size that a cache holds.
            limit = 2 * max(limit, machine.l2_bytes)
        return "a block would not stay in cache" if widest > limit * blocks else ""

    def kept_apart(self, edges: Sequence[Edge]) -> Iterator[Edge]:
        """Large arrays that another reader needs whole, as a weight's gradient needs a layer's
        input. A slow reader gains little from the cache, and one kernel would hold them all."""
        machine = self.machine
        whole = {edge.array for edge in edges if edge.rows == 1}
        for edge in edges:
            if edge.rows > 1 and edge.array in whole and edge.nbytes >= machine.l2_bytes // 2:
                reading = costs.moving_ns(machine, edge.nbytes)
                if self.grain(edge.reader.calls).nanoseconds > _SLOW_READER * reading:
                    yield edge

    def block_rows(self, grains: list[Grain], rows: int) -> int:
        return choose_block_rows(grains, rows, self.machine)

    def explain(self, grains: list[Grain], rows: int, size: int) -> Decision:
        return explain_blocks(grains, rows, size, self.machine)


class Edge(NamedTuple):
    """An array that one fusion writes and another reads."""

    array: Result
    reader: ops.Fusion
    nbytes: int
    rows: int
    """Into how many parts it splits, each written and read by the same part of the work."""

    @property
    def producer(self) -> Instruction:
        return self.array[0]


class RowKernel(Cluster):
    def __init__(self, rank: int, fusion: ops.Fusion, grain: Grain) -> None:
        super().__init__(rank)
        self.fusions, self.grains = [fusion], [grain]
        self.rows = grain.accesses.independent_rows
        self.widest = 0
        """The size in bytes of the largest array between two of the fusions."""
        self.incoming: list[Edge] = []
        in_place = {alias.operand for alias in fusion.output_to_operand_aliasing}
        self.outdated = {result_of(fusion.operands[number]) for number in in_place}
        """The arrays that it updates in place, or that were updated to make its operands."""
        self.outdated.update(x for operand in fusion.operands for x in _earlier_states(operand))
        self.read = {result_of(x) for i, x in enumerate(fusion.operands) if i not in in_place}


def _earlier_states(array: Instruction) -> Iterator[Result]:
    """The last few arrays whose memory it has taken over."""
    for _ in range(_MAX_UPDATES):
        writer, index = result_of(array)
        aliases = writer.output_to_operand_aliasing if isinstance(writer, ops.Fusion) else ()
        if index >= len(aliases):
            return
        array = writer.operands[aliases[index].operand]
        yield result_of(array)


def _group(computation: Computation, grouping: Grouping) -> Computation:
    order = computation.instructions
    kernels: dict[Instruction, RowKernel] = {}
    edges = _connect(order, kernels, grouping.grain)
    obstacles = dict.fromkeys(grouping.kept_apart(edges), "it is stored anyway, and may go sooner")
    # The largest arrays first: a merge can leave too few rows for the next one.
    for edge in sorted(edges, key=lambda edge: -edge.nbytes):
        producer, reader = kernels[edge.producer], kernels[edge.reader]
        if producer is not reader and edge not in obstacles:
            obstacles[edge] = _merge(producer, reader, kernels, grouping)
    position = {node: i for i, node in enumerate(order)}
    groups = []
    sizes: dict[Hashable, int] = {}
    for kernel in dict.fromkeys(kernels.values()):
        fusions = sorted(kernel.fusions, key=position.__getitem__)
        accesses = {fusion: grouping.grain(fusion.calls).accesses for fusion in fusions}
        if (key := (kernel.rows, *kernel.grains)) not in sizes:  # Layers repeat.
            sizes[key] = grouping.block_rows(kernel.grains, kernel.rows)
        size = sizes[key]
        decisions = [
            _explain(edge, "" if edge.producer in accesses else obstacles[edge], grouping.machine)
            for edge in kernel.incoming
        ]
        decisions.append(grouping.explain(kernel.grains, kernel.rows, size))
        groups.append(Group(accesses, kernel.rows, size, tuple(dict.fromkeys(decisions))))
    return wrap_groups(computation, groups)


def _connect(
    order: list[Instruction],
    kernels: dict[Instruction, RowKernel],
    analyse: Callable[[Computation], Grain],
) -> list[Edge]:
    """Makes a kernel of each fusion, in a graph of all that must run before what."""
    clusters: dict[Instruction, Cluster] = {}
    edges, last_effect = [], None
    for rank, node in enumerate(order):
        source = result_of(node)[0]
        if source is not node and isinstance(node, ALIASES):
            clusters[node] = clusters[source]
            continue
        if isinstance(node, ops.Fusion):
            clusters[node] = kernels[node] = RowKernel(rank, node, analyse(node.calls))
            for number, (producer, index) in enumerate(map(result_of, node.operands)):
                if isinstance(producer, ops.Fusion):
                    written = analyse(producer.calls).accesses.rows_written(index)
                    rows = math.gcd(written, analyse(node.calls).accesses.rows_read(number))
                    nbytes = node.operands[number].shape.nbytes
                    edges.append(Edge((producer, index), node, nbytes, rows))
                    kernels[node].incoming.append(edges[-1])
        else:
            clusters[node] = Cluster(rank)
        for operand in node.operands:
            clusters[node].follow(clusters[operand])
        if not isinstance(node, ops.Fusion) and node.has_side_effect:
            if last_effect:
                clusters[node].follow(last_effect)
            last_effect = clusters[node]
    return edges


def _merge(
    producer: RowKernel,
    reader: RowKernel,
    kernels: dict[Instruction, RowKernel],
    grouping: Grouping,
) -> str:
    """Makes the producer part of the reader, or else says why not."""
    machine = grouping.machine
    between = [edge for edge in reader.incoming if kernels[edge.producer] is producer]
    rows = math.gcd(producer.rows, reader.rows, *(edge.rows for edge in between))
    widest = max(producer.widest, reader.widest, *(edge.nbytes for edge in between))
    grains, arrays = producer.grains + reader.grains, len(producer.read) + len(reader.read)
    fill = max(len(grains) / machine.max_kernel_fusions, arrays / machine.max_kernel_arrays)
    if fill > 1 and fill > _room(producer.fusions + reader.fusions, between, widest, grouping):
        return "the kernel is full"
    if not producer.read.isdisjoint(reader.outdated):
        return "an update could no longer be in place"
    if obstacle := grouping.obstacle(producer, reader, rows, widest):
        return obstacle
    if not reader.absorb(producer):
        return "another step must run between them"
    reader.fusions += producer.fusions
    reader.grains, reader.rows, reader.widest = grains, rows, widest
    reader.incoming += producer.incoming
    reader.read |= producer.read
    reader.outdated |= producer.outdated
    kernels.update(dict.fromkeys(producer.fusions, reader))
    return ""


def _room(
    fusions: Sequence[ops.Fusion], between: Sequence[Edge], widest: int, grouping: Grouping
) -> int:
    """How many times the usual size a kernel may reach, to keep the arrays `between` inside."""
    leaders = (grouping.grain(fusion.calls).accesses.loops.leader for fusion in fusions)
    if not any(isinstance(leader, Contract) for leader in leaders):
        return _ROOM_FOR_FORMULAS if widest > grouping.machine.l1_bytes else 1
    inside = set(fusions)
    read = (x for fusion in fusions for x in fusion.operands if result_of(x)[0] not in inside)
    usual = max((x.shape.nbytes for x in read), default=0)
    at_stake = max(edge.nbytes for edge in between)
    return _ROOM_FOR_SCORES if at_stake >= max(4 * usual, grouping.machine.uncached_bytes) else 1


def _explain(edge: Edge, obstacle: str, machine: Machine) -> Decision:
    subject = f"{size_text(edge.nbytes)} from {edge.producer.name} to {edge.reader.name}"
    whole = Option("passed whole", costs.moving_ns(machine, edge.nbytes) + machine.fork_ns)
    if obstacle:
        return Decision(subject, whole, reason=obstacle)
    in_cache = edge.nbytes / machine.cache_bytes_per_ns
    return Decision(subject, Option("passed block by block", in_cache), whole)
