"""Indices, loads and stores on a GPU: 32-bit where ranges allow, and vectors only if aligned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xla_py.backends.cuda.artifact import ALIGNMENT
from xla_py.backends.cuda.program import Section, Storage, is_aligned_run
from xla_py.hlo.index import Division, Index
from xla_py.kernel.expr import Type
from xla_py.kernel.llvm.addressing import Addressing
from xla_py.kernel.llvm.function import Function, Register, literal, literal_vector, type_text
from xla_py.kernel.memory import Access


class Piece(NamedTuple):
    """One machine access: all lanes at once, or one of them."""

    pointer: Register
    typed_pointer: str
    lanes: int
    guard: Register | None

    @property
    def align(self) -> int:
        return min(ALIGNMENT, self.lanes * self.pointer.type.bits // 8)


def narrowest(index: Index) -> Type:
    return Type.I32 if index.low >= -(2**31) and index.high < 2**31 else Type.I64


def base_of(storage: Storage) -> tuple[str, str]:
    """The type of a pointer to it, and that pointer."""
    if storage.is_shared:
        return "ptr addrspace(3)", f"@{{kernel}}_shared{storage.number}"
    return "ptr addrspace(1)", f"%p{storage.number}"


def in_lane(f: Function, value: Register, number: int) -> Register:
    return value if value.lanes == 1 else f.part(value, range(number, number + 1))


def from_lanes(f: Function, values: Sequence[Register]) -> Register:
    if len(values) == 1:
        return values[0]
    vector = Register("poison", values[0].type, len(values))
    for number, value in enumerate(values):
        text = f"insertelement {vector.typed}, {value.typed}, i32 {number}"
        vector = f.pure(text, vector.type, vector.lanes, (vector, value))
    return vector


class GpuAddressing(Addressing):
    def __init__(self, function: Function, section: Section) -> None:
        super().__init__(function, section.lane)
        self.section = section

    def index(self, index: Index, type: Type = Type.I64) -> Register:
        f = self.function
        working = Type.I64 if type is narrowest(index) is Type.I64 else Type.I32
        parts = [literal(working, index.constant)] if index.constant or not index.terms else []
        for atom, factor in index.terms.items():
            if atom is self.lane:
                parts.append(literal_vector(working, [factor * i for i in range(atom.high + 1)]))
                continue
            value = self._resized(self._atom(atom), working)
            parts.append(value if factor == 1 else f.binary("mul", value, literal(working, factor)))
        parts.sort(key=lambda value: (value.lanes, value.level))
        return self._resized(self._sum(parts), type)

    def _resized(self, value: Register, type: Type) -> Register:
        return self.function.cast("sext" if type.bits > value.type.bits else "trunc", value, type)

    def _division_type(self, atom: Division, dividend: Index) -> Type:
        return narrowest(dividend) if atom.divisor < 2**31 else Type.I64

    def holds(self, guards: Sequence[Index]) -> Register:
        f, tests = self.function, []
        for guard in guards:
            # The tail of a loop over whole vectors cuts none of them in two.
            if self.lane in guard.axes and self.lane not in (guard // self.lane.extent).axes:
                guard = guard.substitute({self.lane: Index.of(0)})
            type = narrowest(guard)
            tests.append(f.binary("icmp sge", self.index(guard, type), literal(type, 0), Type.BOOL))
        result = tests[0]
        for test in tests[1:]:
            result = f.binary("and", result, test)
        return result

    def pieces(self, access: Access, is_load: bool = False) -> list[Piece]:
        """A load whose guard fails reads the buffer's start instead, so that it needs no branch."""
        storage, lane, section = self.section.storage[access.buffer], self.lane, self.section
        offset = access.offset
        if storage.is_sliced:
            offset -= (section.block.index + section.first_block) * storage.size
        guard = self.holds(access.guards) if access.guards else None
        is_uniform = guard is None or guard.lanes == 1
        stride = offset.stride(lane)
        is_run = is_aligned_run(offset, lane) and storage.size >= lane.extent
        is_whole = is_uniform and (stride == 0 or is_run)
        lanes = lane.extent if is_whole and stride else 1

        varying = Index({a: f for a, f in offset.terms.items() if a is not lane or stride is None})
        type = narrowest(offset) if narrowest(varying) is Type.I32 else Type.I64
        start = self.index(varying, type)
        space, base = base_of(storage)
        f, element = self.function, access.buffer.type

        def moved(pointer: Register, by: Register) -> Register:
            text = f"getelementptr {element.llvm}, {space} {pointer.text}, {by.typed}"
            return f.pure(text, element, 1, (pointer, by))

        pieces = []
        for number in range(1 if is_whole else lane.extent):
            position = in_lane(self.function, start, number)
            constant = offset.constant + number * (stride or 0)
            own_guard = guard and in_lane(self.function, guard, number)
            if own_guard and is_load:
                position = f.binary("add", position, literal(type, constant))
                position, constant = f.select(own_guard, position, literal(type, 0)), 0
            pointer = moved(Register(base, element), position)
            if constant:
                pointer = moved(pointer, literal(Type.I64, constant))
            pieces.append(Piece(pointer, f"{space} {pointer.text}", lanes, own_guard))
        return pieces

    def load(self, access: Access) -> Register:
        if self._is_interleaved(access):
            return self._load_interleaved(access)
        type, values = access.buffer.type, []
        is_constant = self.section.storage[access.buffer].is_constant
        for piece in self.pieces(access, is_load=True):
            text = (
                f"load {type_text(type, piece.lanes)}, {piece.typed_pointer}, align {piece.align}"
            )
            text += ", !invariant.load !{}" if is_constant else ""
            if piece.guard and self._is_shared_and_overwritten(access):
                values.append(self._read_only_if(piece.guard, text, type, piece.lanes))
                continue
            value = self._read(text, type, piece.lanes, [piece.pointer], access.buffer.is_output)
            if piece.guard:
                value = self.function.select(piece.guard, value, literal(type, 0))
            values.append(value)
        return from_lanes(self.function, values)

    def _is_shared_and_overwritten(self, access: Access) -> bool:
        """Then a read of its start would race with the thread that writes there."""
        storage = self.section.storage
        own, written = storage[access.buffer], (x for x in storage if x.is_output)
        return own.is_shared and any(storage[x] == own for x in written)

    def _read_only_if(self, guard: Register, text: str, type: Type, lanes: int) -> Register:
        f = self.function
        f.open(is_conditional=True)
        value = f.here(text, type, lanes)
        taken, skipped = f.close_branch(guard.text)
        choices = f"[{value.text}, %{taken}], [zeroinitializer, %{skipped}]"
        return f.here(f"phi {value.llvm_type} {choices}", type, lanes)

    def _is_interleaved(self, access: Access) -> bool:
        """Whether the lanes lie a little apart, within a few aligned vectors."""
        lane, offset = self.lane, access.offset
        stride = offset.stride(lane) or 0
        start = offset - offset.constant - lane.index * (stride - 1)
        sizes = access.buffer.size, self.section.storage[access.buffer].size
        is_plain = not access.buffer.is_output and not any(lane in x.axes for x in access.guards)
        is_aligned = is_aligned_run(start, lane) and not any(size % lane.extent for size in sizes)
        return is_plain and 1 < stride <= lane.extent and is_aligned

    def _load_interleaved(self, access: Access) -> Register:
        """By whole vectors, which the loads of the neighbouring fields then share."""
        lane, offset, values = self.lane, access.offset, []
        for number in range(lane.extent):
            element = offset.substitute({lane: Index.of(number)})
            within = element.constant % lane.extent
            vector = self.load(access._replace(offset=element - within + lane.index))
            values.append(in_lane(self.function, vector, within))
        return from_lanes(self.function, values)
