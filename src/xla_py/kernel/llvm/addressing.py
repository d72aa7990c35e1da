"""Indices, loads and stores in LLVM: uniform, contiguous, strided or gathered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from xla_py.hlo.index import ZERO, Atom, Axis, Division, Index, Opaque
from xla_py.kernel.expr import Type, data_sources
from xla_py.kernel.llvm.function import (
    Function,
    Register,
    literal,
    literal_vector,
    mangled,
    type_text,
)
from xla_py.kernel.llvm.x86 import look_up, table_width
from xla_py.kernel.memory import Access, Buffer

CACHE_LINE = 64

_ZERO = Register("zeroinitializer", Type.BOOL)


def _narrowest(index: Index) -> Type:
    return Type.I32 if index.low > -(2**30) and index.high < 2**30 else Type.I64


class Addressing:
    """Expects the axes, and the expressions that indices read, to be known to the function."""

    def __init__(self, function: Function, lane: Axis) -> None:
        self.function = function
        self.lane = lane

    def index(self, index: Index, type: Type = Type.I64) -> Register:
        """The value, wrapped to `type`; a vector if it depends on the lane."""
        f = self.function
        uniform: list[Register] = []
        varying: list[Register] = []
        for atom, factor in index.terms.items():
            if atom is self.lane:
                varying.append(literal_vector(type, [factor * i for i in range(atom.high + 1)]))
                continue
            value = self._atom(atom)
            wanted = Type.I64 if value.lanes == 1 else type
            value = f.cast("sext" if wanted is Type.I64 else "trunc", value, wanted)
            if factor != 1:
                value = f.binary("mul", value, literal(wanted, factor))
            (uniform if value.lanes == 1 else varying).append(value)
        if uniform:
            # Outer loops' terms first, so that their sum is computed out there.
            uniform.sort(key=lambda value: value.level)
            varying.append(f.cast("trunc", self._sum(uniform), type))
        if index.constant or not varying:
            varying.append(literal(type, index.constant))
        return self._sum(sorted(varying, key=lambda value: value.level))

    def _sum(self, values: Sequence[Register]) -> Register:
        total = values[0]
        for value in values[1:]:
            total = self.function.binary("add", total, value)
        return total

    def _atom(self, atom: Atom) -> Register:
        f = self.function
        if not isinstance(atom, Division):
            return f.known[atom.source if isinstance(atom, Opaque) else atom]
        # Unsigned division is cheaper, and floors: add a multiple of the divisor if need be.
        shift = max(0, -(atom.dividend.low // atom.divisor))
        dividend = atom.dividend + shift * atom.divisor
        type = self._division_type(atom, dividend)
        op = "urem" if atom.is_remainder else "udiv"
        value = f.binary(op, self.index(dividend, type), literal(type, atom.divisor))
        if shift and not atom.is_remainder:
            return f.binary("sub", value, literal(type, shift))
        return value

    def _division_type(self, atom: Division, dividend: Index) -> Type:
        is_narrow = self.lane in atom.axes and atom.divisor < 2**30
        return _narrowest(dividend) if is_narrow else Type.I64

    def holds(self, guards: Sequence[Index]) -> Register:
        """Whether all the guards, of which there is at least one, are at least 0."""
        result = None
        for guard in guards:
            if guard.terms.keys() == {self.lane}:
                step = guard.terms[self.lane]
                lanes = range(self.lane.extent)
                test = literal_vector(Type.BOOL, [guard.constant + step * i >= 0 for i in lanes])
            else:
                type = _narrowest(guard) if self.lane in guard.axes else Type.I64
                test = self.function.binary(
                    "icmp sge", self.index(guard, type), literal(type, 0), Type.BOOL
                )
            result = test if result is None else self.function.binary("and", result, test)
        assert result is not None
        return result

    def pointer(self, base: str, type: Type, offset: Register, *after: Register) -> Register:
        """`after` is the base's register, if it has one."""
        text = f"getelementptr {type.llvm}, ptr {base}, {offset.typed}"
        return self.function.pure(text, type, offset.lanes, [offset, *after])

    def first_pointer(self, access: Access, shift: int = 0) -> Register:
        """The address of lane 0's element, moved by `shift` elements."""
        terms = {atom: f for atom, f in access.offset.terms.items() if atom is not self.lane}
        type = access.buffer.type
        pointer = Register(f"%{access.buffer.name}", type)
        if terms:
            pointer = self.pointer(pointer.text, type, self.index(Index(terms)))
        if constant := access.offset.constant + shift:
            text = f"getelementptr {type.llvm}, ptr {pointer.text}, i64 {constant}"
            pointer = self.function.pure(text, type, 1, [pointer])
        return pointer

    def _lane_pointers(self, access: Access) -> Register:
        offsets = self.index(access.offset, _narrowest(access.offset))
        offsets = self.function.widen(offsets, self.lane.extent)
        return self.pointer(f"%{access.buffer.name}", access.buffer.type, offsets)

    def _mask(self, access: Access) -> Register | None:
        if not access.guards:
            return None
        return self.function.widen(self.holds(access.guards), self.lane.extent)

    def _spread_mask(self, access: Access, owners: Sequence[int | None]) -> Register | None:
        """The mask of a run of elements, each wanted by the lane that owns it, or by none."""
        f, lanes = self.function, self.lane.extent
        fixed = [guard for guard in access.guards if guard.terms.keys() == {self.lane}]
        wanted = [
            lane is not None and all(g.constant + g.terms[self.lane] * lane >= 0 for g in fixed)
            for lane in owners
        ]
        mask = None if all(wanted) else f.constant_mask(wanted)
        if varying := [guard for guard in access.guards if guard not in fixed]:
            holds = self.holds(varying)
            if holds.lanes > 1 and list(owners) != list(range(lanes)):
                holds = f.shuffle(holds, holds, [lane or 0 for lane in owners])
            mask = f.binary("and", mask, holds) if mask else f.widen(holds, lanes)
        return mask

    # Loads

    def load(self, access: Access) -> Register:
        stride, lanes = access.offset.stride(self.lane), self.lane.extent
        if stride == 0:
            return self._load_uniform(access)
        if stride is None and (found := self._load_from_registers(access)):
            return found
        if stride is None or abs(stride) > self.function.globals.machine.max_shuffled_stride:
            is_mutable = access.buffer.is_output
            if not self._has_gather(access.buffer.type) and (each := self._each_pointer(access)):
                return self._load_each(each, access.buffer.type, is_mutable)
            return self.gather(self._lane_pointers(access), self._mask(access), is_mutable)
        if stride == 1:
            if pieces := self._pieces(access):
                return self._load_pieces(access, pieces)
            return self._load_vector(access, 0, range(lanes))
        return self._load_strided(access, stride)

    def _pieces(self, access: Access) -> list[range]:
        """The first lanes in runs of a power of two; or nothing, to use a mask. A load waits long
        for a masked store, and LLVM could not keep a tiny array in registers."""
        buffer, guards = access.buffer, access.guards
        most = self.function.globals.machine.piecewise_bytes
        if buffer.size * buffer.type.bits > 8 * most and not (most and buffer.is_revisited):
            return []
        if not guards or any(guard.terms != {self.lane: -1} for guard in guards):
            return []
        count = min(self.lane.extent, *(guard.constant + 1 for guard in guards))
        lengths = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
        return [range(*ends) for ends in pairwise([0, *accumulate(lengths)])] if count > 0 else []

    def _load_pieces(self, access: Access, pieces: Sequence[range]) -> Register:
        f, type, lanes = self.function, access.buffer.type, range(self.lane.extent)
        vector = Register(_ZERO.text, type, len(lanes))
        for piece in pieces:
            pointer = self.first_pointer(access, piece.start)
            text = f"load {type_text(type, len(piece))}, ptr {pointer.text}, align 1"
            part = self._read(text, type, len(piece), [pointer], access.buffer.is_output)
            if len(piece) > 1:
                part = f.shuffle(part, part, [i % len(piece) for i in lanes])
            picks = [len(lanes) + i - piece.start if i in piece else i for i in lanes]
            vector = f.shuffle(vector, f.widen(part, len(lanes)), picks)
        return vector

    def _load_from_registers(self, access: Access) -> Register | None:
        """A small array or a short row is loaded whole, and its elements are permuted."""
        f, buffer, picks = self.function, access.buffer, access.part_along(self.lane)
        picks -= picks.low
        start, size = access.offset - picks, picks.high + 1
        if not start.terms and size > buffer.size:
            start, picks, size = ZERO, access.offset, buffer.size
        width = table_width(f.globals.machine, buffer.type, size, self.lane.extent)
        if not width or buffer.is_output:
            return None
        entry = Axis("entry", width)
        runs = (entry.index + at for at in range(0, size, width))
        places = (Access(buffer, start + run).guarded([size - 1 - run]) for run in runs)
        parts = [Addressing(f, entry).load(place.within_bounds()) for place in places]
        positions = self._unmasked(picks, width) if size == width else None
        positions = positions or self.index(picks, Type.I32)
        found = look_up(f, parts, f.widen(positions, self.lane.extent))
        mask = self._mask(access)
        return f.select(mask, found, literal(buffer.type, 0)) if mask else found

    def _unmasked(self, picks: Index, entries: int) -> Register | None:
        """The words whose low bits these are, if any: a permutation ignores the other bits."""
        sources = data_sources(picks)
        if len(sources) != 1 or picks.depth or picks.constant or list(picks.terms.values()) != [1]:
            return None
        masked = sources[0].args[0] if sources[0].op == "cast" else sources[0]
        is_mask = masked.op == "and" and masked.args[1].detail == entries - 1
        return self.function.known[masked.args[0]] if is_mask and masked.type is Type.I32 else None

    def _load_uniform(self, access: Access) -> Register:
        f, type = self.function, access.buffer.type
        pointer = self.first_pointer(access)
        # A tail's mask does not matter here: at least one of its lanes is on.
        if guards := [guard for guard in access.guards if self.lane not in guard.axes]:
            safe, zero = self.holds(guards), f.globals.table(type, [0])
            text = f"select {safe.typed}, ptr {pointer.text}, ptr {zero}"
            pointer = f.pure(text, type, 1, (safe, pointer))
        text = f"load {type.llvm}, ptr {pointer.text}, align {type.bits // 8}"
        return self._read(text, type, 1, [pointer], access.buffer.is_output)

    def _load_strided(self, access: Access, stride: int) -> Register:
        """Loads whole vectors and picks from them: LLVM 22 over-reads one of odd length."""
        lanes, step, offset = self.lane.extent, abs(stride), access.offset
        # Start at a multiple of the stride, so that neighbouring accesses share the loads.
        before = offset.constant % step
        shift = min(0, stride * (lanes - 1)) - before
        picks = [i * stride - shift for i in range(lanes)]
        is_safe = offset.low >= before and offset.high - before + step <= access.buffer.size
        owner = {pick: lane for lane, pick in enumerate(picks)}
        spare = 0 if is_safe and not access.guards else None
        parts = [
            self._load_vector(access, shift + at, [owner.get(at + i, spare) for i in range(lanes)])
            for at in range(0, lanes * step, lanes)
        ]
        return self.function.pick(parts, picks)

    def _load_vector(self, access: Access, shift: int, owners: Sequence[int | None]) -> Register:
        type, lanes = access.buffer.type, self.lane.extent
        pointer, mask = self.first_pointer(access, shift), self._spread_mask(access, owners)
        vector, align = type_text(type, lanes), type.bits // 8
        pointer = self._kept_near(pointer, access, shift)
        if mask is None:
            text = f"load {vector}, ptr {pointer.text}, align {align}"
        else:
            arguments = [("ptr", pointer.text), (mask.llvm_type, mask.text), (vector, _ZERO.text)]
            text = self.function.call(f"masked.load.{mangled(type, lanes)}.p0", vector, arguments)
        operands = [pointer, mask] if mask else [pointer]
        return self._read(text, type, lanes, operands, access.buffer.is_output)

    def _kept_near(self, pointer: Register, access: Access, shift: int) -> Register:
        """A vector wholly outside its array has an empty mask, and is read from the array's start
        instead: on a page that is not mapped, even an empty load takes hundreds of cycles."""
        if not access.guards:
            return pointer
        f, lanes, buffer = self.function, self.lane.extent, access.buffer
        first = access.offset - self.lane.index * (access.offset.stride(self.lane) or 0) + shift
        if first.low > -lanes and first.high < buffer.size:
            return pointer
        last, limit = self.index(first + lanes - 1), literal(Type.I64, buffer.size + lanes - 1)
        overlaps = f.binary("icmp ult", last, limit, Type.BOOL)
        text = f"select {overlaps.typed}, ptr {pointer.text}, ptr %{buffer.name}"
        return f.pure(text, buffer.type, 1, (overlaps, pointer))

    def gather(
        self, pointers: Register, mask: Register | None, is_mutable: bool = False
    ) -> Register:
        type, lanes = pointers.type, pointers.lanes
        f, vector = self.function, type_text(type, lanes)
        if not mask and not self._has_gather(type):
            text = f"extractelement <{lanes} x ptr> {pointers.text}, i64"
            each = {i: f.pure(f"{text} {i}", type, 1, [pointers]) for i in range(lanes)}
            return self._load_each(each, type, is_mutable)
        mask = mask or self.function.widen(literal(Type.BOOL, 1), lanes)
        arguments = [
            (f"<{lanes} x ptr>", pointers.text),
            (mask.llvm_type, mask.text),
            (vector, _ZERO.text),
        ]
        name = f"masked.gather.{mangled(type, lanes)}.v{lanes}p0"
        text = self.function.call(name, vector, arguments)
        return self._read(text, type, lanes, (pointers, mask), is_mutable)

    def _has_gather(self, type: Type) -> bool:
        """Whether there is an instruction for it that beats a load for each lane."""
        machine = self.function.globals.machine
        lanes = min(self.lane.extent, machine.vector_bytes * 8 // type.bits)
        return machine.min_gather_lanes <= (lanes if type.bits >= 32 else 0)

    def _each_pointer(self, access: Access) -> dict[int, Register] | None:
        """The address for each lane that is on, if it is known which those are. What tells the
        lanes apart is a constant, or is taken out of its vector in the outermost loop possible."""
        f, type = self.function, access.buffer.type
        if any(guard.terms.keys() != {self.lane} for guard in access.guards):
            return None
        lanes = [
            i
            for i in range(self.lane.extent)
            if all(g.constant + g.terms[self.lane] * i >= 0 for g in access.guards)
        ]
        if (stride := access.offset.stride(self.lane)) is not None:
            return {i: self.first_pointer(access, i * stride) for i in lanes}
        varying = access.part_along(self.lane)
        base = self.first_pointer(access._replace(offset=access.offset - varying))
        offsets = f.widen(self.index(varying, _narrowest(varying)), self.lane.extent)
        return {
            i: self.pointer(base.text, type, f.part(offsets, range(i, i + 1)), base) for i in lanes
        }

    def _load_each(self, pointers: dict[int, Register], type: Type, is_mutable: bool) -> Register:
        f, lanes = self.function, self.lane.extent
        vector = Register("poison" if len(pointers) == lanes else _ZERO.text, type, lanes)
        for i, pointer in pointers.items():
            text = f"load {type.llvm}, ptr {pointer.text}, align {type.bits // 8}"
            element = self._read(text, type, 1, [pointer], is_mutable)
            text = f"insertelement {vector.typed}, {element.typed}, i64 {i}"
            vector = f.pure(text, type, lanes, (vector, element))
        return vector

    def _read(
        self, text: str, type: Type, lanes: int, operands: Sequence[Register], is_mutable: bool
    ) -> Register:
        if is_mutable:
            return self.function.here(text, type, lanes)
        return self.function.pure(text, type, lanes, operands)

    def are_one(self, first: Buffer, second: Buffer) -> Register:
        return self.function.pure(f"icmp eq ptr %{first.name}, %{second.name}", Type.BOOL, 1, ())

    def prefetch(self, access: Access, instead: Access | None = None) -> str:
        f, pointer = self.function, self.first_pointer(access)
        locality = 4 - f.globals.machine.prefetched_cache
        options = [("i32", "0"), ("i32", str(locality)), ("i32", "1")]  # A read, of data.
        if instead:
            is_one = self.are_one(access.buffer, instead.buffer)
            other = self.first_pointer(instead)
            text = f"select {is_one.typed}, ptr {other.text}, ptr {pointer.text}"
            pointer = f.pure(text, pointer.type, 1, (is_one, other, pointer))
        return f.call("prefetch.p0", "void", [("ptr", pointer.text), *options])

    # Stores

    def store(self, access: Access, values: Sequence[Register]) -> str:
        """The text of a store, for the caller to place. A scalar store must have no guard."""
        f, type, lanes = self.function, access.buffer.type, self.lane.extent
        stride = access.offset.stride(self.lane)
        if stride == 0:
            pointer = self.first_pointer(access)
            return f"store {f.first_lane(values[0]).typed}, ptr {pointer.text}, align 1"
        values = [f.widen(value, lanes) for value in values]
        if stride != len(values):
            if not self._has_gather(type) and (each := self._each_pointer(access)):
                return self._store_parts(values[0], {range(i, i + 1): at for i, at in each.items()})
            mask = self._mask(access) or f.widen(literal(Type.BOOL, 1), lanes)
            target = (f"<{lanes} x ptr>", self._lane_pointers(access).text)
            return self._masked_store(
                f"scatter.{mangled(type, lanes)}.v{lanes}p0", values[0], target, mask
            )
        if stride == 1 and (pieces := self._pieces(access)):
            pointers = {piece: self.first_pointer(access, piece.start) for piece in pieces}
            return self._store_parts(values[0], pointers)
        lines = []
        for at in range(0, lanes * stride, lanes):
            elements = range(at, at + lanes)
            value = f.pick(values, [i % stride * lanes + i // stride for i in elements])
            pointer = self.first_pointer(access, at)
            if part := self._spread_mask(access, [i // stride for i in elements]):
                name = f"store.{mangled(type, lanes)}.p0"
                lines.append(self._masked_store(name, value, ("ptr", pointer.text), part))
            else:
                lines.append(f"store {value.typed}, ptr {pointer.text}, {self._alignment(access)}")
        return "\n".join(lines)

    def _store_parts(self, value: Register, pointers: dict[range, Register]) -> str:
        parts = ((self.function.part(value, lanes), at) for lanes, at in pointers.items())
        return "\n".join(f"store {part.typed}, ptr {at.text}, align 1" for part, at in parts)

    def _alignment(self, access: Access) -> str:
        """A store that bypasses the cache saves reading the line first, but must be aligned."""
        lanes, size, offset = self.lane.extent, access.buffer.type.bits // 8, access.offset
        steps = (factor for atom, factor in offset.terms.items() if atom is not self.lane)
        is_aligned = math.gcd(lanes, offset.constant, *steps) == lanes
        if access.buffer.is_streamed and is_aligned and lanes * size >= 16:
            return f"align {min(lanes * size, CACHE_LINE)}, !nontemporal !{{i32 1}}"
        return f"align {size}"

    def _masked_store(
        self, name: str, value: Register, target: tuple[str, str], mask: Register
    ) -> str:
        arguments = [(value.llvm_type, value.text), target, (mask.llvm_type, mask.text)]
        return self.function.call(f"masked.{name}", "void", arguments)
