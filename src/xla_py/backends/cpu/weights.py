"""Packed weights that a host may keep from call to call.

The plan is the same either way. The host may hand a call memory for a packing, which then takes
the place of its slab or its part of the arena; and once that is filled, its fusion is skipped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.digests import structure_digest
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import loops_of, outputs_of
from xla_py.hlo.ops.internal import Contract, Transform
from xla_py.passes.fusion.wrapping import result_of
from xla_py.passes.planning.aliases import unaliased
from xla_py.passes.planning.plan import (
    Call,
    Launch,
    LiveArray,
    Move,
    Parts,
    Plan,
    Space,
    launches_in,
    steps_in,
)
from xla_py.runtime.loading.program import Packing

Origin = Instruction | LiveArray
"""What a fusion reads: another fusion of its kernel, or an array from outside."""


class Hint(NamedTuple):
    number: int
    """Of the operand that a product only prefetches."""
    panels: Origin
    """What is packed from that."""


class Keepable(NamedTuple):
    packing: Packing
    array: LiveArray | None
    """None for a slab."""


def likely_weights(entry: Computation, machine: Cpu) -> list[Instruction]:
    """Its large inputs, but for those that a result could be the next version of."""
    if not machine.keeps_weights:
        return []
    results = {(shape.element_type, shape.size) for _, shape in entry.root.shape.leaves()}
    return [
        node
        for node in entry
        if isinstance(node, ops.Parameter | ops.Constant)
        and node.shape.is_array
        and node.shape.nbytes >= machine.min_weight_bytes
        and (isinstance(node, ops.Constant) or (node.element_type, node.shape.size) not in results)
    ]


def keepable_fusions(plan: Plan, entry: Computation, machine: Cpu) -> dict[Instruction, Keepable]:
    """Those that run once in every call, and make the columns of products from one weight."""
    if not (weights := set(likely_weights(entry, machine))):
        return {}
    readers, moved = _readers(plan), _moved(plan)
    found: dict[Instruction, Keepable] = {}
    for launch in plan.steps:
        if not isinstance(launch, Launch):
            continue
        kernel = launch.kernel
        outputs = dict(zip(map(result_of, outputs_of(kernel.calls)), launch.results, strict=True))
        for fusion in kernel.fusions:
            if len(fusion.operands) != 1 or fusion.shape.is_tuple:
                continue
            source, array = result_of(fusion.operands[0])[0], outputs.get((fusion, 0))
            if not isinstance(source, ops.Parameter) or array in moved:
                continue
            uses = readers[fusion] + (readers[array] if array else [])
            is_weight = unaliased(kernel.operands[source.number]) in weights
            repays = is_weight and uses and all(map(_is_columns, uses)) and not _widens(fusion)
            if repays and (packing := _packing(fusion, launch.operands[source.number], plan)):
                found[fusion] = Keepable(packing, array)
    return found


def hint_of(launch: Launch, fusion: ops.Fusion) -> Hint | None:
    product = loops_of(fusion.calls).leader
    if not isinstance(product, Contract) or not product.upcoming:
        return None
    _, columns, hint = product.operands
    if not (isinstance(columns, ops.Parameter) and isinstance(hint, ops.Parameter)):
        return None
    if len(hint.users) > 1 or hint is product.lhs or hint.element_type is not columns.element_type:
        return None
    return Hint(hint.number, _origin(launch, fusion.operands[columns.number]))


def _origin(launch: Launch, operand: Instruction) -> Origin:
    source = result_of(operand)[0]
    return launch.operands[source.number] if isinstance(source, ops.Parameter) else source


def _packing(fusion: ops.Fusion, source: LiveArray, plan: Plan) -> Packing | None:
    recipe, nbytes = structure_digest(fusion.calls), fusion.shape.nbytes
    match source.place:
        case Space.CONSTANT, number:
            return Packing(-1, nbytes, f"{number} {recipe}")
        case Space.ARGUMENT, number if number not in plan.donations.values():
            return Packing(number, nbytes, recipe)
    return None


def _widens(fusion: ops.Fusion) -> bool:
    """A quantised matrix must not come to be held in f32. Winograd's filters save more work."""
    is_larger = fusion.shape.nbytes > 1.5 * fusion.operands[0].shape.nbytes
    return is_larger and not isinstance(fusion.calls.root, Transform)


def _is_columns(parameter: Instruction) -> bool:
    """Whether a fusion reads it as the side of a product that fills the lanes."""
    while len(parameter.users) == 1:
        (user,) = parameter.users
        if isinstance(user, Contract):
            return user.rhs is parameter
        parameter = user
    return False


def _readers(plan: Plan) -> dict[Origin, list[Instruction]]:
    """The parameters of fusions, by what they stand for."""
    readers: dict[Origin, list[Instruction]] = defaultdict(list)
    for launch, _ in launches_in(plan.steps):
        for fusion in launch.kernel.fusions:
            for operand, parameter in zip(fusion.operands, fusion.calls.parameters, strict=True):
                readers[_origin(launch, operand)].append(parameter)
    for step in steps_in(plan.steps):
        if isinstance(step, Parts):
            inside = (b.values[0] for b in step.plan.buffers if b.place.space is Space.ARGUMENT)
            for array, argument in zip(step.operands, inside, strict=False):
                readers[array] += readers[argument]
    return readers


def _moved(plan: Plan) -> set[LiveArray]:
    """The arrays that must be where the plan has them."""

    def arrays() -> Iterator[LiveArray]:
        for step in steps_in(plan.steps):
            if isinstance(step, Move):
                yield from step
            elif isinstance(step, Call):
                yield from step.buffers

    return set(arrays())
