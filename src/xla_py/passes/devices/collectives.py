"""Lowers collectives to calls of the communicator that `xla_py/collectives.h` describes.

A communicator moves rows of blocks, and knows a few combiners. All else is ordinary HLO here.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from itertools import islice

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, select, stack
from xla_py.hlo.builder.value import combiner
from xla_py.hlo.device_groups import Grid, Groups, device_groups, spell_groups
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.collective import is_chaining
from xla_py.hlo.ops.reduction import sole_op
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.dce import dce
from xla_py.passes.devices.combining import combine_exchanges
from xla_py.passes.devices.tables import looked_up
from xla_py.passes.devices.transfers import pair_transfers
from xla_py.passes.expand import single_device
from xla_py.passes.expand.idioms import operands_of, slice_at
from xla_py.passes.expand.run_time import check
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.runtime import ffi_attributes

COLLECTIVE_TARGET = "xla_py.collective"

_Reducing = ops.AllReduce | ops.AllReduceStart | ops.ReduceScatter
_Joining = ops.AllGather | ops.AllGatherStart | ops.AllToAll


class _Kind(IntEnum):
    ALL_REDUCE = 0
    REDUCE_SCATTER = 1
    ALL_GATHER = 2
    ALL_TO_ALL = 3
    BROADCAST = 4
    PERMUTE = 5


# In the order of `XlaPyReduction`, with what each is right for: MPI's extremes may lose a NaN.
_REDUCTIONS: dict[type[Instruction] | None, Kind] = {
    ops.Add: Kind.INTEGER | Kind.INEXACT,
    ops.Multiply: Kind.REAL,
    ops.Minimum: Kind.INTEGER | Kind.PRED,
    ops.Maximum: Kind.INTEGER | Kind.PRED,
    ops.And: Kind.INTEGER | Kind.PRED,
    ops.Or: Kind.INTEGER | Kind.PRED,
    ops.Xor: Kind.INTEGER | Kind.PRED,
}

_KEY_TYPES = {
    ElementType.F16: ElementType.S16,
    ElementType.BF16: ElementType.S16,
    ElementType.F32: ElementType.S32,
    ElementType.F64: ElementType.S64,
}


@register("lower-collectives")
def lower_collectives(module: Module) -> bool:
    """Leaves a module for one device, which asks its communicator for the others' data."""
    grid = Grid.of(module)
    if grid.size == 1:
        return False
    pair_transfers(module)
    dce(module)
    rules = RuleSet("lower-collectives")
    rules.rule(ops.ReplicaId)(lambda _: (_device_id() / grid.partitions).node)
    rules.rule(ops.PartitionId)(lambda _: (_device_id() % grid.partitions).node)
    rules.rule(ops.Collective)(lambda node: _Exchange(node, grid).lowered())
    rules.rule(ops.AllReduceDone)(single_device.pass_through)
    rules.rule(ops.AllGatherDone, ops.CollectivePermuteDone)(single_device.take_result)
    rules.apply(module)
    combine_exchanges(module, _rows)
    module.annotations.pop("replica_count", None)
    module.annotations.pop("num_partitions", None)
    return True


def _rows(node: Instruction) -> tuple[int, int] | None:
    """How many blocks a call of the communicator takes and gives."""
    if not isinstance(node, ops.CustomCall) or node.custom_call_target != COLLECTIVE_TARGET:
        return None
    attributes = ffi_attributes.parse(node.backend_config)
    kind, size = attributes["kind"], int(max(attributes["sizes"]))
    takes_row = kind in (_Kind.REDUCE_SCATTER, _Kind.ALL_TO_ALL)
    return size if takes_row else 1, size if kind in (_Kind.ALL_GATHER, _Kind.ALL_TO_ALL) else 1


def _call(target: str, *operands: Instruction, shape: Shape, config: str = "") -> Value:
    return Value(
        ops.CustomCall(
            *operands,
            shape=shape,
            custom_call_target=target,
            api_version="API_VERSION_TYPED_FFI",
            custom_call_has_side_effect=bool(operands),
            backend_config=f"{{{config}}}",
        )
    )


def in_background(call: ops.CustomCall) -> Instruction:
    """Makes a call of the communicator return at once. Gives the wait that must come before
    anything reads its result."""
    call.backend_config = call.backend_config.replace("{", "{in_background = true, ", 1)
    wait = _call("xla_py.await_collective", call, call.operand, shape=Shape.tuple_of([])).node
    wait.location, wait.annotations = call.location, call.annotations
    return wait


def _device_id() -> Value:
    return _call("xla_py.device_id", shape=Shape(ElementType.S32)).astype(ElementType.U32)


def _reduction(op: type[Instruction] | None) -> str:
    return f"{list(_REDUCTIONS).index(op)} : i64"


def as_all_reduce(call: ops.CustomCall) -> Instruction | None:
    """The op that a call of the communicator stands for, if that is an `all-reduce`."""
    attributes = ffi_attributes.parse(call.backend_config)
    if attributes["kind"] != _Kind.ALL_REDUCE:
        return None
    members, op = map(int, attributes["members"]), list(_REDUCTIONS)[attributes["reduction"]]
    assert op is not None
    return ops.AllReduce(
        *call.operands,
        shape=call.shape,
        channel_id=1,
        replica_groups=spell_groups([[*islice(members, size)] for size in attributes["sizes"]]),
        use_global_device_ids=True,
        to_apply=combiner(op, call.element_type),
    )


def _array(numbers: Iterable[int]) -> str:
    return f"array<i64: {', '.join(map(str, numbers))}>"


class _Exchange:
    def __init__(self, node: ops.Collective, grid: Grid) -> None:
        self.node, self.grid = node, grid
        self.groups: Groups = device_groups(node, grid)
        self.size = max(map(len, self.groups))

    def lowered(self) -> Instruction:
        node, operands = self.node, operands_of(self.node)
        if isinstance(node, ops.RaggedAllToAll):
            x, output, *runs = operands
            rows = [self._split(each.reshape(each.shape.size), 0) for each in runs[:3]]
            runs = [self._send(_Kind.ALL_TO_ALL, row, row.dims) for row in rows]
            senders = self._send(_Kind.ALL_GATHER, x, (self.size, *x.dims))
            results = [single_device.with_runs(output, senders, runs)]
        elif isinstance(node, ops.AllToAll) and not node.dimensions:
            row = stack(operands)
            results = list(self._send(_Kind.ALL_TO_ALL, row, row.dims))
        elif isinstance(node, ops.CollectiveBroadcast) and node.has_dynamic_root:
            results = list(map(self._from_root, operands[:-1], operands[-1]))
        else:
            results = [self._lower_one(Value(x)) for x in node.data]
        return single_device.with_results(node, results)

    def _lower_one(self, x: Value) -> Value:
        node = self.node
        if isinstance(node, ops.AllReduce | ops.AllReduceStart):
            return self._reduce(node, _Kind.ALL_REDUCE, x, x.dims)
        if is_chaining(x.node) and isinstance(node, ops.ReduceScatter):
            return self._reduce(node, _Kind.ALL_REDUCE, x, ())
        if is_chaining(x.node) and isinstance(node, _Joining):
            return x
        if isinstance(node, ops.ReduceScatter):
            row = self._split(x, node.dimensions[0])
            return self._reduce(node, _Kind.REDUCE_SCATTER, row, row.dims[1:])
        if isinstance(node, ops.AllGather | ops.AllGatherStart):
            row = self._send(_Kind.ALL_GATHER, x, (self.size, *x.dims))
            return _joined(row, node.dimensions[0])
        if isinstance(node, ops.AllToAll):
            row = self._split(x, node.dimensions[0])
            return _joined(self._send(_Kind.ALL_TO_ALL, row, row.dims), node.dimensions[0])
        if isinstance(node, ops.CollectivePermute | ops.CollectivePermuteStart):
            senders = {target: source for source, target in node.source_target_pairs}
            sources = _array(senders.get(position, -1) for position in range(self.size))
            return self._send(_Kind.PERMUTE, x, x.dims, sources=sources)
        return self._send(_Kind.BROADCAST, x, x.dims)

    def _from_root(self, x: Value, root: Value) -> Value:
        """A communicator knows only roots that are fixed, so every member sends."""
        size = self._own_group_size()
        is_valid = (size == 0) | (root >= 0) & (root < size)
        checked = ops.Tuple(root.node, check(is_valid, self.node, "a root is outside its group"))
        row = self._send(_Kind.ALL_GATHER, x, (self.size, *x.dims))
        return select(size > 0, slice_at(row, Value(ops.GetTupleElement(checked, index=0))), 0)

    def _reduce(self, node: _Reducing, kind: _Kind, x: Value, dims: tuple[int, ...]) -> Value:
        op, own = sole_op(node.to_apply), x.element_type
        if op is ops.Add and own.kind is Kind.FLOAT and own.bits < 32:
            return self._reduce(node, kind, x.astype(ElementType.F32), dims).astype(own)
        if op in (ops.Minimum, ops.Maximum) and own in _KEY_TYPES:
            return self._extreme(op, kind, x, dims)
        is_native = own is ElementType.PRED or own.bits >= (8 if own.kind in Kind.INTEGER else 32)
        if is_native and op in _REDUCTIONS and own.kind in _REDUCTIONS[op]:
            return self._send(kind, x, dims, reduction=_reduction(op))
        moving = _Kind.ALL_GATHER if kind is _Kind.ALL_REDUCE else _Kind.ALL_TO_ALL
        total, *others = self._send(moving, x, (self.size, *dims))
        smallest, own_size = min(map(len, self.groups)), self._own_group_size()
        for position, block in enumerate(others, 1):
            pair, axes = (total.node, block.node), tuple(range(len(dims)))
            combined = Value(ops.Map(*pair, dimensions=axes, to_apply=node.to_apply))
            is_everywhere = position < smallest
            total = combined if is_everywhere else select(own_size > position, combined, total)
        return total

    def _extreme(
        self, op: type[Instruction] | None, kind: _Kind, x: Value, dims: tuple[int, ...]
    ) -> Value:
        """Floats travel as integers of the same order, in which a NaN beats every number."""
        key_type = _KEY_TYPES[x.element_type]
        largest = 2 ** (key_type.bits - 1) - 1

        def flipped(bits: Value) -> Value:
            return select(bits < 0, bits ^ largest, bits)

        nan = largest if op is ops.Maximum else -largest - 1
        keys = select(x != x, nan, flipped(x.view(key_type)))
        return flipped(self._send(kind, keys, dims, reduction=_reduction(op))).view(x.element_type)

    def _own_group_size(self) -> Value:
        sizes = np.zeros(self.grid.size, np.int32)
        for group in self.groups:
            sizes[list(group)] = len(group)
        return looked_up(sizes, _device_id()).astype(ElementType.S32)

    def _split(self, x: Value, axis: int) -> Value:
        """A row of the equal blocks that make up one dimension."""
        if any(len(group) != self.size for group in self.groups):
            self.node.fail("needs groups of one size")
        before, after = x.dims[:axis], x.dims[axis + 1 :]
        blocks = x.reshape(*before, self.size, x.dims[axis] // self.size, *after)
        return blocks.transpose(axis, *range(axis), *range(axis + 1, blocks.rank))

    def _send(self, kind: _Kind, x: Value, dims: tuple[int, ...], **more: str) -> Value:
        attributes = {
            "kind": f"{kind:d} : i64",
            "devices": f"{self.grid.size} : i64",
            "members": _array(member for group in self.groups for member in group),
            "sizes": _array(map(len, self.groups)),
        }
        config = ", ".join(f"{key} = {value}" for key, value in (attributes | more).items())
        return _call(COLLECTIVE_TARGET, x.node, shape=Shape(x.element_type, dims), config=config)


def _joined(row: Value, axis: int) -> Value:
    """The blocks of a row, concatenated."""
    size, *dims = row.dims
    dims[axis] *= size
    return row.transpose(*range(1, axis + 1), 0, *range(axis + 1, row.rank)).reshape(dims)
