"""How a nest's innermost loop would walk through memory, were a view inlined in it."""

from __future__ import annotations

from collections.abc import Iterable

from xla_py.hlo import ops
from xla_py.hlo.index import Axis, Point, flatten
from xla_py.hlo.indexing import reads, reshaped_point, symbolic_lookup
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES, Loops
from xla_py.hlo.ops.internal import Transform
from xla_py.machine import Machine

MAX_SEARCH = 100
"""Searches among users and operands stop here, which keeps fusion linear."""


def lanes_per_element(node: Instruction, loops: Loops, point: Point, machine: Machine) -> float:
    """Short rows that are read out of order leave lanes empty, which a nest of its own fills."""
    lanes = machine.vector_bytes // max(4, node.element_type.itemsize)
    if len(loops.axes) < 2 or not machine.max_shuffled_stride < loops.axes[-1].extent < 2 * lanes:
        return 1
    if isinstance(loops.leader, HEROES) or node.shape.size != loops.volume:
        return 1
    (*_, outer, inner), offset = loops.axes, flatten(point, node.dims)
    if offset.stride(inner) != 1 or outer.extent == 1 or offset.stride(outer) == inner.extent:
        return 1
    return -(-inner.extent // lanes) * lanes / inner.extent


def turns(node: ops.Transpose, loops: Loops, points: Iterable[Point], machine: Machine) -> bool:
    """Whether a transposition makes the innermost loop jump through memory."""
    axis = loops.innermost
    minor = next((size for size in reversed(node.operand.dims) if size > 1), 1)
    near = machine.max_shuffled_stride
    if axis is None or min(axis.extent, minor) < near or node.shape.size < 2 * machine.small_array:
        return False
    sources = (reads(node, point, symbolic_lookup)[0].point for point in points)
    return any((flatten(source, node.operand.dims).stride(axis) or 0) > near for source in sources)


def turns_columns(node: ops.Transpose, loops: Loops, point: Point, machine: Machine) -> bool:
    """Whether a product's columns lie side by side in it, but far apart in its operand."""
    if not loops.leader.dims or node.shape.size < machine.long_run:
        return False
    axis = loops.axes[loops.leader.shape.rank - 1]
    source = flatten(reads(node, point, symbolic_lookup)[0].point, node.operand.dims)
    is_far = (source.stride(axis) or 0) > machine.max_shuffled_stride
    return is_far and flatten(point, node.dims).stride(axis) == 1


def is_turned_again(node: ops.Transpose, loops: Loops, point: Point, machine: Machine) -> bool:
    """Whether a nest runs along its rows several times over, as a batch does along a bias."""
    axis, size = loops.innermost, node.shape.size
    if (
        axis is None
        or axis.extent < machine.lanes
        or not machine.long_run <= size <= loops.volume // 2
    ):
        return False
    if isinstance(loops.leader, ops.internal.Contract | Transform):
        return False
    source = flatten(reads(node, point, symbolic_lookup)[0].point, node.operand.dims)
    return flatten(point, node.dims).stride(axis) == 1 != source.stride(axis)


def is_gathered_again(node: ops.Slice, loops: Loops, point: Point, machine: Machine) -> bool:
    """Whether the innermost loop runs down a column, once for each trip of the loops round it."""
    axis = loops.innermost
    if axis is None or axis.extent < machine.lanes or isinstance(loops.leader, HEROES):
        return False
    source = flatten(reads(node, point, symbolic_lookup)[0].point, node.operand.dims)
    is_repeated = loops.volume >= max(machine.lanes * node.shape.size, machine.long_run)
    return is_repeated and (source.stride(axis) or 0) > 1


def loses_rows(node: ops.Reshape, loops: Loops, point: Point, machine: Machine) -> bool:
    """Whether the innermost loop is out of step with rows that the operand is made from."""
    size, axis = node.shape.size, loops.innermost
    if axis is None or size < machine.long_run or loops.volume < size // 4:
        return False
    if len(node.operand.dims) <= len(node.dims) or not _is_put_together(node.operand):
        return False
    return _is_out_of_step(reshaped_point(point, node.dims, node.operand.dims), axis, machine)


def narrows_tiles(node: ops.Reshape, loops: Loops, point: Point, machine: Machine) -> bool:
    """Whether the innermost loop would be cut into runs shorter than a vector."""
    axis, lanes = loops.innermost, machine.lanes
    if axis is None or axis.extent < lanes or not isinstance(node.operand, ops.Transpose):
        return False
    indices = reshaped_point(point, node.dims, node.operand.dims)
    return any(axis in d.axes and d.divisor < lanes // 2 for i in indices for d in i.divisions())


def _is_out_of_step(point: Point, axis: Axis, machine: Machine) -> bool:
    """Whether the point's rows end at other places than the loop does."""
    return any(
        d.dividend.stride(axis) == 1
        and d.divisor > machine.max_shuffled_stride
        and (d.dividend.constant % d.divisor or axis.extent % d.divisor)
        for index in point
        for d in index.divisions()
    )


def _is_put_together(array: Instruction) -> bool:
    region = [array]
    for member in region:
        if isinstance(member, ops.Concatenate | ops.Pad):
            return True
        if isinstance(member, ops.Elementwise) and len(region) < MAX_SEARCH:
            region += member.operands
    return False
