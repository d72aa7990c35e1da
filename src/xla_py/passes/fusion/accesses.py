"""How a fusion walks through its operands and results."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.index import Axis, Index, Point, flatten
from xla_py.hlo.indexing import Read, is_indexable, reads, symbolic_lookup
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES, UPDATES, hero_of, loops_of, outputs_of, separate_dims
from xla_py.hlo.ops.internal import Blocks, Transform
from xla_py.machine import Machine, costs


class Accesses:
    """The offsets at which a fused computation reads each parameter and writes each output."""

    def __init__(self, computation: Computation) -> None:
        self.loops = loops = loops_of(computation)
        self.outputs = outputs_of(computation)
        self._points: dict[Instruction, dict[Point, None]] = defaultdict(dict)
        self._indices: list[Index] = []
        self.written: list[Index] = []
        for output in self.outputs:
            if hero := hero_of(output):
                self._read(loops.reads(hero[0]))
                point = loops.write(hero[0], self._lookup).point
            else:
                point = loops.point_in(output)
                self._read([Read(output, point)])
            self.written.append(flatten(point, output.dims))
        self._nodes = computation.instructions[::-1]
        for node in self._nodes:
            if is_indexable(node):
                self._visit(node)
        self.parameters = computation.parameters
        self.read = [[flatten(point, p.dims) for point in self._points[p]] for p in self.parameters]
        self._indices += self.written + [offset for offsets in self.read for offset in offsets]

    def _visit(self, node: Instruction) -> None:
        for point in self._points[node]:
            self._read(reads(node, point, self._lookup))
            if isinstance(node, ops.Iota):
                self._indices.append(point[node.iota_dimension])

    def _read(self, wanted: Iterable[Read]) -> None:
        for operand, point, conditions in wanted:
            self._points[operand][point] = None
            self._indices += conditions

    def _lookup(self, array: Instruction, point: Point, low: int, high: int) -> Index:
        self._points[array][point] = None
        return symbolic_lookup(array, point, low, high)

    def work(self, machine: Machine) -> float:
        """As `costs` counts it, over all iterations."""
        total = 0.0
        for node in self._nodes:
            if isinstance(node, HEROES):
                total += self.loops.volume * max(1, len(node.shape.elements) ** 2)
            elif is_indexable(node) and (price := costs.price(machine, node)):
                points = self._points[node]
                total += price * sum(costs.evaluations(machine, self.loops, p) for p in points)
        return total

    @property
    def bytes(self) -> int:
        """What it reads and writes, each element once."""
        read = (p for p, offsets in zip(self.parameters, self.read, strict=True) if offsets)
        return sum(
            min(array.shape.size, self.loops.volume) * array.element_type.itemsize
            for array in (*read, *self.outputs)
        )

    @cached_property
    def points(self) -> int:
        """The number of parallel iterations."""
        return math.prod(self.loops.parallel_dims)

    @cached_property
    def independent_rows(self) -> int:
        """Into how many equal parts the work can be cut, at most."""
        leader = self.loops.leader
        if isinstance(leader, ops.Scatter):
            return math.prod(self.loops.dims[d] for d in separate_dims(leader))
        if isinstance(leader, Transform):
            return self.points // math.prod(leader.dims[d] for d in leader.dimensions)
        return self.points

    def merged_dims(self) -> list[int]:
        """The parallel loops' sizes, once neighbours that every index walks as one are joined."""
        sums = [*self._indices, *(d.dividend for i in self._indices for d in i.divisions())]
        dims: list[int] = []
        outer = None
        for axis in self.loops.parallel_axes:
            if axis.extent == 1:
                continue
            if outer and all(
                s.terms.get(outer, 0) == s.terms.get(axis, 0) * axis.extent for s in sums
            ):
                dims[-1] *= axis.extent
            else:
                dims.append(axis.extent)
            outer = axis
        return dims

    def rows_read(self, number: int) -> int:
        """The most parts into which both the work and a parameter split, part for part."""
        size = self.parameters[number].shape.size
        rows = [_rows(offset, self.loops.parallel_axes, size) for offset in self.read[number]]
        return math.gcd(self.independent_rows, *rows) if rows else 1

    def rows_written(self, number: int) -> int:
        return 1 if isinstance(self.loops.leader, UPDATES) else self.rows_touched(number)

    def rows_touched(self, number: int) -> int:
        """The same for an output, of whose rows an update may write only a part."""
        size = self.outputs[number].shape.size
        rows = _rows(self.written[number], self.loops.parallel_axes, size)
        return math.gcd(self.independent_rows, rows)

    def can_overwrite(self, output: int, parameter: int) -> bool:
        """Whether each element of a parameter is read only by the iteration that writes it."""
        array, result = self.parameters[parameter], self.outputs[output]
        return (
            self.read[parameter] == [self.written[output]]
            and not isinstance(self.loops.leader, UPDATES)
            and result.shape.size == array.shape.size == self.loops.volume
            and result.shape.nbytes == array.shape.nbytes
        )


def least_bytes(kernel: Blocks) -> int:
    """The bytes that a kernel must read and write, once each."""
    touched: dict[Instruction, int] = {}
    updated = 0
    for fusion in kernel.fusions:
        accesses = Accesses(fusion.calls)
        volume = accesses.loops.volume
        for operand, offsets in zip(fusion.operands, accesses.read, strict=True):
            if isinstance(operand, ops.Parameter):
                count = min(operand.shape.size, volume * len(offsets))
                touched[operand] = max(
                    touched.get(operand, 0), count * operand.element_type.itemsize
                )
        if isinstance(accesses.loops.leader, UPDATES):
            for output in accesses.outputs:
                updated += max(0, output.shape.size - volume) * output.element_type.itemsize
    return sum(touched.values()) + kernel.shape.nbytes - updated


def _rows(offset: Index, axes: Sequence[Axis], size: int) -> int:
    """The product of the leading axes along which `offset` steps through equal, separate parts."""
    rows, high = 1, offset.high
    for axis in axes:
        if axis.extent == 1:
            continue
        size, left_over = divmod(size, axis.extent)
        high -= size * (axis.extent - 1)
        if left_over or offset.terms.get(axis) != size or offset.low < 0 or high >= size:
            break
        rows *= axis.extent
    return rows
