"""Writes a region again, as a loop over its stripes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, arrays
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Kind
from xla_py.machine import Machine
from xla_py.passes.expand.idioms import at_least_f32, for_loop
from xla_py.passes.scores.families import LIGHT
from xla_py.passes.scores.regions import Region, cut_of, depth_of

_MAX_REMADE = 12
"""A mask of up to so many ops is made stripe by stripe. A dearer one, as for dropout, is stored."""

Part = tuple[Instruction, int | None]
"""An array, and the dimension along which a stripe of it is wanted; None for all of it."""


def run_in_stripes(computation: Computation, regions: Sequence[Region], machine: Machine) -> None:
    computation.root = computation.root  # Or the last instruction added would become it.
    # A loop may read the outputs of another, so all are in place before any output is replaced.
    results = {
        output: computation.add(result.node)
        for region in regions
        for output, result in zip(region.outputs, _Looper(region).run(machine), strict=True)
    }
    for output, result in results.items():
        computation.replace(output, result)


class _Looper:
    def __init__(self, region: Region) -> None:
        self._region = region
        self._operands: dict[Part, list[Part]] = {}
        """Of the parts that the loop computes. It slices the others."""
        self._outputs = [(node, region.cuts[node][-1]) for node in region.outputs]
        self._parts = post_order(self._outputs, self._plan)
        self._inputs = list(dict.fromkeys(p[0] for p in self._parts if p not in self._operands))

    def run(self, machine: Machine) -> list[Value]:
        height = _height(self._region, machine)
        trips, rest = divmod(self._region.rows, height)
        inputs = list(map(Value, self._inputs))

        def trip(i: Value, totals: list[Value], inputs: list[Value]) -> list[Value]:
            return self._stripe(i * height, height, totals, inputs)

        totals = [arrays.full(_carried_shape(*part), 0) for part in self._outputs]
        totals = for_loop(trips, trip, totals, inputs)
        if rest:
            totals = self._stripe(trips * height, rest, totals, inputs)
        return [x.astype(n.element_type) for x, n in zip(totals, self._region.outputs, strict=True)]

    def _plan(self, part: Part) -> list[Part]:
        node, d = part
        cuts = self._region.cuts.get(node)
        if not cuts or cuts[-1] != d:
            is_remade = d is not None and _is_cheap(node)
            cuts = cut_of(node, -1, d or 0, self._region.rows) if is_remade else None
        if cuts or (isinstance(node, ops.Constant) and not node.dims):
            self._operands[part] = list(zip(node.operands, cuts or (), strict=False))
        return self._operands.get(part, [])

    def _stripe(
        self, start: Value | int, height: int, totals: list[Value], inputs: list[Value]
    ) -> list[Value]:
        def starts(array: Instruction, d: int) -> list[Value | int]:
            return [start if each == d else 0 for each in range(array.shape.rank)]

        given, made = dict(zip(self._inputs, inputs, strict=True)), dict[Part, Value]()
        for part in self._parts:
            node, d = part
            dims = [height if each == d else size for each, size in enumerate(node.dims)]
            if part in self._operands:
                operands = [made[x].node for x in self._operands[part]]
                shape = _carried_shape(node, d).with_dims(dims)
                if isinstance(node, ops.Reduce):
                    made[part] = _reduced(node, operands, shape)
                else:
                    made[part] = Value(node.on_parts(operands, shape))
            elif d is None:
                made[part] = given[node]
            else:
                made[part] = arrays.dynamic_slice(given[node], starts(node, d), dims)
        return [
            total + made[node, d]
            if d is None
            else arrays.dynamic_update_slice(total, made[node, d], starts(node, d))
            for total, (node, d) in zip(totals, self._outputs, strict=True)
        ]


def _reduced(node: ops.Reduce, operands: list[Instruction], shape: Shape) -> Value:
    if shape.element_type is node.element_type:
        return Value(node.on_parts(operands, shape))
    return Value(operands[0]).astype(shape.element_type).sum(node.dimensions)


def _carried_shape(node: Instruction, dimension: int | None) -> Shape:
    """A sum over the stripes is rounded to a narrow type only at the end."""
    type = node.element_type
    is_sum = dimension is None and bool(node.operands) and type.kind is Kind.FLOAT
    return Shape(at_least_f32(type) if is_sum else type, node.dims)


def _is_cheap(node: Instruction) -> bool:
    """Whether it follows from smaller arrays in a few light ops."""
    found = [node]
    for each in found:
        if isinstance(each, ops.Scatter):  # The gradient of picking each row's label.
            found.append(each.operand)
        elif not isinstance(each, ops.Broadcast | ops.Convert):
            found += each.operands
            if len(found) > _MAX_REMADE or not isinstance(each, LIGHT):
                return False
    return True


def _height(region: Region, machine: Machine) -> int:
    """Enough rows to repay reading the other operands again, and to keep the cores busy."""
    rows, product = region.rows, region.product
    for_the_cores = machine.cores * machine.slab_bytes * rows // product.shape.nbytes
    batch, left = len(product.lhs_batch_dims), len(product.lhs_free_dims)
    is_left = region.dimension < batch + left
    side = product.dims[batch : batch + left] if is_left else product.dims[batch + left :]
    for_the_tiles = max(machine.stripe_rows, depth_of(product)) * rows // math.prod(side)
    wanted = max(for_the_tiles, for_the_cores, 1)
    wanted = min(1 << wanted.bit_length() - 1, -(-rows // 2))
    # A last, shorter stripe needs code of its own.
    return next((n for n in range(wanted, wanted * 3 // 2) if rows % n == 0), wanted)
