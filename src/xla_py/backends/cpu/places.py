"""Where the entry function finds each array: in the arena, a worker's memory, a variable, the
object itself, or what the host has given it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from xla_py.backends.cpu.bodies import Body
from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.registers import Slot, private_slots, slot_of
from xla_py.backends.cpu.weights import Origin, keepable_fusions
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Blocks
from xla_py.hlo.types import Array
from xla_py.passes.fusion.wrapping import Result, result_of, results_of
from xla_py.passes.planning.arena import ALIGNMENT, Request, pack
from xla_py.passes.planning.plan import (
    LiveArray,
    Plan,
    Space,
    While,
)

_WORKER_BYTES = "@worker_bytes"


class Places:
    def __init__(self, plan: Plan, machine: Cpu, entry: Computation) -> None:
        self.constants: list[Array] = []
        self.worker_bytes = 0
        self._plan, self._machine = plan, machine
        self._definitions: list[str] = []
        self._constant_numbers: dict[int, int] = {}
        self._constant_names: dict[int, str] = {}
        self._data_names: dict[bytes, str] = {}
        kept = keepable_fusions(plan, entry, machine)
        self.packings = tuple(each.packing for each in kept.values())
        self.kept: dict[Origin, int] = {}
        """The number of a packing, by its fusion and by its result."""
        for number, (fusion, each) in enumerate(kept.items()):
            self.kept[fusion] = self.kept[each.array or fusion] = number
        if kept:
            self.constants.append(np.zeros((len(kept), 2), np.uintp))
        self._place_constants()

    def definitions(self) -> list[str]:
        """The globals that its addresses have used."""
        size = f"{_WORKER_BYTES} = private constant i64 {self.worker_bytes}"
        return [*self._definitions, size] if self.worker_bytes else self._definitions

    @contextmanager
    def inside(self, part: Plan) -> Iterator[None]:
        """A part's whole scratch lies in what a worker of ours has to itself."""
        plan, worker_bytes = self._plan, self.worker_bytes
        self._plan, self.worker_bytes = part, 0
        yield
        self.worker_bytes = max(worker_bytes, part.arena_bytes + self.worker_bytes + 2 * ALIGNMENT)
        self._plan = plan

    def of(self, value: LiveArray, body: Body) -> str:
        return self.kept_or(value, self._planned_address(value, body), body)

    def kept_or(self, array: Origin, otherwise: str, body: Body) -> str:
        if array not in self.kept:
            return otherwise
        memory = body.load_pointer(body.constant(0), 16 * self.kept[array])
        return body.unless_null(memory, f"ptr {memory}", f"ptr {otherwise}")

    def filled(self, array: Origin, body: Body) -> str:
        """Where an earlier call has left it, or else null."""
        return body.load_pointer(body.constant(0), 16 * self.kept[array] + 8)

    def _planned_address(self, value: LiveArray, body: Body) -> str:
        assert value.place is not None
        space, number = value.place
        for slot in self._slots_of([value], body):
            return body.slots[slot]
        if space is Space.ARENA:
            return body.offset("%scratch", number)
        if space is not Space.CONSTANT:
            table = "%arguments" if space is Space.ARGUMENT else "%results"
            return body.load_pointer(table, 8 * number)
        return self._constant_names.get(number) or body.constant(self._constant_numbers[number])

    def _place_constants(self) -> None:
        """Small ones go into the object, and the host holds the rest."""
        for number, array in enumerate(self._plan.constants):
            if array.nbytes > self._machine.inline_constant_bytes:
                self._constant_numbers[number] = len(self.constants)
                self.constants.append(np.ascontiguousarray(array))
            else:
                self._constant_names[number] = self.in_object(array.tobytes())

    def in_object(self, data: bytes) -> str:
        if data not in self._data_names:
            name = self._data_names[data] = f"@constant{len(self._data_names)}"
            contents = f'[{len(data)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in data)
            self._definitions.append(f'{name} = private constant {contents}", align 16')
        return self._data_names[data]

    def own(self, body: Body, worker: str) -> str:
        """A worker's own memory. A strided load may read a few elements to either side of it."""
        own = body.offset("%scratch", self._plan.arena_bytes + ALIGNMENT)
        if worker == "0":
            return own
        each = body.value(f"load i64, ptr {_WORKER_BYTES}")
        return body.offset(own, body.value(f"mul i64 {worker}, {each}"))

    @contextmanager
    def in_registers(self, loop: While, body: Body) -> Iterator[None]:
        """Gives a function's outermost loop variables for its small arrays."""
        if body.slots:
            yield
            return
        body.slots = {
            slot: body.array(slot[1]) for slot in sorted(private_slots(loop, self._machine))
        }
        for slot in body.slots:
            body.fetch(slot)
        yield
        for slot in self._slots_of(loop.carried, body):
            body.spill(slot)
        body.slots = {}

    @contextmanager
    def in_arena(
        self, read: Sequence[LiveArray], written: Sequence[LiveArray], body: Body
    ) -> Iterator[None]:
        """A variable whose address went to another function could not stay in registers."""
        for slot in self._slots_of(read, body):
            body.spill(slot)
        slots, body.slots = body.slots, {}
        yield
        body.slots = slots
        for slot in self._slots_of(written, body):
            body.fetch(slot)

    def _slots_of(self, values: Sequence[LiveArray], body: Body) -> list[Slot]:
        slots = (slot_of(value, self._machine) for value in (values if body.slots else ()))
        return [slot for slot in dict.fromkeys(slots) if slot and slot in body.slots]

    def of_slabs(
        self, kernel: Blocks, placed: dict[Result, str], body: Body, block: str, worker: str
    ) -> dict[Result, str]:
        slabs = _slabs(kernel.fusions, placed, kernel.rows, kernel.block_rows)
        small = self._machine.register_array_bytes
        if block == "0" and all(slab.nbytes <= small for slab in slabs.values()):
            return {result: body.array(slab.nbytes) for result, slab in slabs.items()}
        offsets, size = pack(list(slabs.values()))
        self.worker_bytes = max(self.worker_bytes, size + 2 * ALIGNMENT)
        own, pointers = self.own(body, worker), {}
        for (result, slab), offset in zip(slabs.items(), offsets, strict=True):
            # Fusions index whole arrays, so point to where this one would start.
            start = body.offset(own, offset)
            pointers[result] = body.offset(start, body.value(f"mul i64 {block}, {-slab.nbytes}"))
        return pointers


def _slabs(
    fusions: Sequence[Instruction], placed: dict[Result, str], rows: int, block_rows: int
) -> dict[Result, Request]:
    """One block's share of each array that lives only inside a kernel."""
    slabs: dict[Result, Request] = {}
    for time, fusion in enumerate(fusions):
        for result in map(result_of, fusion.operands):
            if result in slabs:
                slabs[result] = slabs[result]._replace(end=time)
        for result, (_, shape) in zip(results_of(fusion), fusion.shape.leaves(), strict=True):
            if result not in placed:
                slabs[result] = Request(shape.nbytes // rows * block_rows, time, time)
    return slabs
