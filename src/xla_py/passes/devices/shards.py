"""Going between a whole array and the shard that this partition holds."""

from __future__ import annotations

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, constant, dynamic_slice
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import Placement
from xla_py.hlo.types import Array


class Whole(Instruction):
    """The array of which the operand is a shard. It is gathered only if something needs it all."""

    opcode = "whole"
    arity = 1
    declares_shape = True
    operand = Operand(0)
    placement: Placement


def whole_of(shard: Instruction, placement: Placement, shape: Shape) -> Instruction:
    if placement.is_replicated:
        return shard
    whole = Whole(shard, shape=shape)
    whole.placement = placement
    return whole


def shard_of(whole: Instruction, placement: Placement) -> Instruction:
    if placement.is_replicated:
        return whole
    if isinstance(whole, Whole) and whole.placement.places == placement.places:
        return whole.operand
    x, dims = Value(whole), placement.shard_dims(whole.dims)
    missing = np.multiply(dims, placement.tiles) - whole.dims
    if missing.any():
        zero = constant(np.zeros((), x.element_type.dtype))
        x = x.pad([(0, extra) for extra in missing.tolist()], zero)
    partition = Value(ops.PartitionId())
    starts = np.array(placement.places, np.int64) * dims
    return dynamic_slice(x, [looked_up(column, partition) for column in starts.T], dims).node


def looked_up(table: Array, index: Value) -> Value:
    if (table == table[0]).all():
        return constant(table[0])
    return dynamic_slice(constant(np.ascontiguousarray(table)), [index], [1]).reshape(())


def gathered(whole: Whole, grid: Grid) -> Instruction:
    tiles, dims = whole.placement.tiles, whole.operand.dims
    groups = [
        ",".join(str(replica * grid.partitions + partition) for partition in group)
        for replica in range(grid.replicas)
        for group in whole.placement.groups
    ]
    row = ops.AllGather(
        Value(whole.operand).reshape(1, *dims).node,
        shape=Shape(whole.element_type, (len(whole.placement.groups[0]), *dims)),
        dimensions=(0,),
        channel_id=1,
        use_global_device_ids=True,
        replica_groups="{{" + "},{".join(groups) + "}}",
    )
    interleaved = [d + offset for d in range(len(dims)) for offset in (0, len(dims))]
    x = Value(row).reshape(*tiles, *dims).transpose(interleaved)
    x = x.reshape(np.multiply(tiles, dims).tolist())
    return (x if x.dims == whole.dims else x.slice([(0, size) for size in whole.dims])).node
