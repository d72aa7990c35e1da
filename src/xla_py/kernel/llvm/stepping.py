"""Addresses that advance with an innermost loop, so that its trips multiply nothing.

LLVM's own search for such variables takes over a quarter of its time, and is switched off.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from xla_py.hlo.index import Atom, Axis, Index, Opaque
from xla_py.kernel.expr import Expr
from xla_py.kernel.llvm.addressing import Addressing
from xla_py.kernel.llvm.function import Function, Register, literal
from xla_py.kernel.memory import Access, Buffer

_FREE_SCALES = (1, 2, 4, 8)
"""An address may multiply a register by one of these at no cost."""

_NEAR_ROWS = 4
"""Further rows of a routine's tile are reached from another pointer: registers would run out."""


class Streams:
    """The pointers that move by a fixed number of bytes on each trip of one loop."""

    def __init__(self, function: Function, axis: Axis, counter: Register) -> None:
        self.axis, self.counter, self._function = axis, counter, function
        self._by_step: dict[int | str, dict[str, Register]] = defaultdict(dict)

    def pointer(self, start: Register, step: int | str) -> Register:
        """The step is a number, or the name of a register."""
        pointers = self._by_step[step]
        if start.text not in pointers:
            name = self._function.fresh()
            pointers[start.text] = Register(name, start.type, 1, self.counter.level)
        return pointers[start.text]

    def code(self, before: str, last: str) -> tuple[list[str], list[str], tuple[str, int]]:
        """The lines that start and end a trip, given the labels that lead to one; and an integer
        variable that counts the trips, with its step."""
        phis, advances, count = [], [], (self.counter.text, 1)
        derived: list[str] = []
        for step, pointers in self._by_step.items():
            if step in _FREE_SCALES:
                unit, offset = f"[{step} x i8]", self.counter.text
            elif len(pointers) == 1:
                ((start, name),) = ((start, p.text) for start, p in pointers.items())
                phis.append(f"{name} = phi ptr [{start}, %{before}], [{name}.next, %{last}]")
                advances.append(f"{name}.next = getelementptr i8, ptr {name}, i64 {step}")
                continue
            else:  # They share one addition.
                unit, offset = "i8", self._function.fresh("%i")
                phis.append(f"{offset} = phi i64 [0, %{before}], [{offset}.next, %{last}]")
                advances.append(f"{offset}.next = add i64 {offset}, {step}")
                count = (offset, step) if isinstance(step, int) else count
            derived += (
                f"{pointer.text} = getelementptr {unit}, ptr {start}, i64 {offset}"
                for start, pointer in pointers.items()
            )
        return phis + derived, advances, count


class SteppedAddressing(Addressing):
    streams: Streams | None = None
    """Of the loop being written, if no other is inside it."""

    def first_pointer(self, access: Access, shift: int = 0) -> Register:
        f, buffer, offset = self.function, access.buffer, access.offset
        key = access.stream
        pointer = f.known.get(key) or f.remember(key, self._pointer_at(buffer, offset.terms))
        if constant := offset.constant + shift:
            text = f"getelementptr {buffer.type.llvm}, ptr {pointer.text}, i64 {constant}"
            return f.pure(text, buffer.type, 1, (pointer,))
        return pointer

    def _spread_mask(self, access: Access, owners: Sequence[int | None]) -> Register | None:
        return super()._spread_mask(access, owners) if access.guards or None in owners else None

    def _pointer_at(self, buffer: Buffer, terms: dict[Atom, int]) -> Register:
        if pitches := [atom for atom in terms if _is_pitch(atom)]:
            # Added last, a tile's rows and columns need a register each, not one for each pair.
            last, count = pitches[-1], terms[pitches[-1]]
            near = count % _NEAR_ROWS or _NEAR_ROWS
            rest = {atom: f for atom, f in (terms | {last: count - near}).items() if f}
            start = self.first_pointer(Access(buffer, Index(rest)))
            return self.pointer(start.text, buffer.type, self.index(Index({last: near})), start)
        streams, direct = self.streams, super().first_pointer
        if streams and self.function.scopes[-1].floor < streams.counter.level:
            moving = [atom for atom in terms if atom is streams.axis or _moves(atom, streams.axis)]
            others = Index({atom: f for atom, f in terms.items() if atom not in moving})
            if len(moving) == 1 and streams.axis not in others.axes:
                start = direct(Access(buffer, others))
                if start.level < streams.counter.level:
                    nbytes = terms[moving[0]] * buffer.type.bits // 8
                    return streams.pointer(start, self._step(moving[0], nbytes))
        return direct(Access(buffer, Index(terms)))

    def _step(self, atom: Atom, nbytes: int) -> int | str:
        if not isinstance(atom, Opaque) or not isinstance(atom.source, Expr):
            return nbytes
        pitch = self.function.known[atom.source.args[1]]
        return self.function.binary("mul", pitch, literal(pitch.type, nbytes)).text


def _moves(atom: Atom, axis: Axis) -> bool:
    """Whether it is the axis times a pitch."""
    if type(atom) is not Opaque or not isinstance(source := atom.source, Expr):
        return False
    return source.op == "pitched" and source.args[0].detail == axis.index


def _is_pitch(atom: Atom) -> bool:
    return type(atom) is Opaque and isinstance(atom.source, Expr) and atom.source.op == "number"
