"""One LLVM function under construction.

Each instruction goes to the outermost loop where its operands exist, and is written only once
there. That is all the code motion and common-subexpression elimination that kernels get.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import struct
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from xla_py.hlo.index import Axis
from xla_py.kernel.expr import Type
from xla_py.kernel.program import Routine
from xla_py.machine import Machine

UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'
"""After a conditional branch: its first target is seldom taken."""

FENCE = 'call void asm sideeffect "", "~{memory}"()'
"""No instruction, but LLVM moves no load or store across it."""

STORES_PER_FENCE = 32
"""LLVM compares each store with all the loads and stores since the last fence, several times."""


class Register:
    """Immutable."""

    __slots__ = ("lanes", "level", "llvm_type", "text", "type", "typed")

    level: int
    """The depth of the scope that defines it."""

    def __init__(self, text: str, type: Type, lanes: int = 1, level: int = 0) -> None:
        self.text, self.type, self.lanes, self.level = text, type, lanes, level
        self.llvm_type = type.llvm if lanes == 1 else f"<{lanes} x {type.llvm}>"
        self.typed = f"{self.llvm_type} {text}"


@functools.cache
def type_text(type: Type, lanes: int) -> str:
    return Register("", type, lanes).llvm_type


@functools.cache
def mangled(type: Type, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    element = f"{'f' if type.is_float else 'i'}{type.bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(type: Type, number: float) -> Register:
    if not type.is_float:
        return _integer_literal(type, int(number))
    return _float_literal(type, struct.pack(">d", number))


@functools.lru_cache(4096)
def _integer_literal(type: Type, number: int) -> Register:
    return Register(str(number & ((1 << type.bits) - 1)), type)


@functools.lru_cache(96)
def _float_literal(type: Type, double: bytes) -> Register:
    if type is not Type.F64:
        with np.errstate(over="ignore"):
            narrow = (np.float32 if type is Type.F32 else np.float16)(*struct.unpack(">d", double))
        double = struct.pack(">d", float(narrow))
    return Register(f"0x{double.hex()}", type)


def literal_vector(type: Type, numbers: Sequence[int]) -> Register:
    return _literal_vector(type, tuple(numbers))


@functools.lru_cache(4096)
def _literal_vector(type: Type, numbers: tuple[int, ...]) -> Register:
    elements = ", ".join(literal(type, number).typed for number in numbers)
    return Register(f"<{elements}>", type, len(numbers))


class Globals:
    """The declarations and tables that some functions need, and the machine that they are for."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.declarations: dict[str, str] = {}
        self.routines: dict[str, Routine] = {}
        self._tables: dict[str, str] = {}

    def table(self, type: Type, numbers: Sequence[float]) -> str:
        """Its name follows from its contents, so it is the same in every function."""
        elements = ", ".join(literal(type, number).typed for number in numbers)
        contents = f"[{len(numbers)} x {type.llvm}] [{elements}]"
        name = f"@table_{hashlib.sha256(contents.encode()).hexdigest()[:16]}"
        self._tables[name] = f"{name} = private constant {contents}"
        return name

    def lines(self) -> list[str]:
        return [*self.declarations.values(), *self._tables.values()]


class Scope:
    """The body of a loop or of a branch."""

    def __init__(self, label: str, floor: int) -> None:
        self.first_label = self.label = label
        self.floor = floor
        """Nothing moves out to a level below this: the code is conditional."""
        self.lines: list[str] = []
        self.keys: list[Hashable] = []


class Function:
    def __init__(self, globals: Globals) -> None:
        self.globals = globals
        self.scopes = [Scope("entry", 0)]
        self.known: dict[Hashable, Register] = {}
        """Values by what they were made from; they are forgotten when their scope closes."""
        self.trips: dict[Axis, Register] = {}
        """Of the loops that are counted at run time."""
        self._numbers = itertools.count()

    @property
    def level(self) -> int:
        return len(self.scopes) - 1

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def open(self, is_conditional: bool) -> None:
        floor = len(self.scopes) if is_conditional else self.scopes[-1].floor
        self.scopes.append(Scope(self.fresh("b"), floor))

    def close(self) -> Scope:
        scope = self.scopes.pop()
        for key in scope.keys:
            self.known.pop(key, None)
        return scope

    def close_branch(self, condition: str, is_rare: bool = False) -> tuple[str, str]:
        """Ends a scope that runs if `condition` holds; gives the labels that run it and skip it."""
        scope = self.close()
        parent, after = self.scopes[-1], self.fresh("b")
        targets = f"label %{scope.first_label}, label %{after}"
        weights = UNLIKELY if is_rare else ""
        parent.lines.append(f"br i1 {condition}, {targets}{weights}")
        parent.lines += (f"{scope.first_label}:", *scope.lines, f"br label %{after}", f"{after}:")
        skipped, parent.label = parent.label, after
        return scope.label, skipped

    def remember(self, key: Hashable, value: Register) -> Register:
        self.known[key] = value
        floor = self.scopes[-1].floor
        self.scopes[value.level if value.level > floor else floor].keys.append(key)
        return value

    def pure(self, text: str, type: Type, lanes: int, operands: Iterable[Register]) -> Register:
        """The result of an instruction without effects."""
        if known := self.known.get(text):
            return known
        level = self.scopes[-1].floor
        for operand in operands:
            if operand.level > level:
                level = operand.level
        scope = self.scopes[level]
        value = self.known[text] = Register(f"%v{next(self._numbers)}", type, lanes, level)
        scope.lines.append(f"{value.text} = {text}")
        scope.keys.append(text)
        return value

    def here(self, text: str, type: Type, lanes: int) -> Register:
        """The result of an instruction that must stay where it is."""
        value = Register(self.fresh(), type, lanes, self.level)
        self.scopes[-1].lines.append(f"{value.text} = {text}")
        return value

    def call(self, name: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        """The text of a call to an intrinsic; arguments are pairs of a type and a value."""
        if name not in self.globals.declarations:
            types = ", ".join(type for type, _ in arguments)
            self.globals.declarations[name] = f"declare {result} @llvm.{name}({types})"
        return f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"

    def widen(self, value: Register, lanes: int) -> Register:
        """A scalar in every lane; a vector as it is."""
        if value.lanes == lanes:
            return value
        if not value.text.startswith("%"):
            return Register(f"splat ({value.typed})", value.type, lanes)
        if known := self.known.get((value, lanes)):
            return known
        vector = type_text(value.type, lanes)
        first = self.pure(
            f"insertelement {vector} poison, {value.typed}, i64 0", value.type, lanes, [value]
        )
        text = f"shufflevector {first.typed}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.remember((value, lanes), self.pure(text, value.type, lanes, [first]))

    def binary(
        self, op: str, left: Register, right: Register, result: Type | None = None
    ) -> Register:
        lanes = left.lanes
        if lanes != right.lanes:
            lanes = max(lanes, right.lanes)
            left, right = self.widen(left, lanes), self.widen(right, lanes)
        text = f"{op} {left.typed}, {right.text}"
        return self.pure(text, result or left.type, lanes, (left, right))

    def cast(self, how: str, value: Register, type: Type) -> Register:
        if value.type is type:
            return value
        text = f"{how} {value.typed} to {type_text(type, value.lanes)}"
        return self.pure(text, type, value.lanes, [value])

    def select(self, condition: Register, on_true: Register, on_false: Register) -> Register:
        lanes = max(condition.lanes, on_true.lanes, on_false.lanes)
        condition = self.widen(condition, lanes)
        on_true, on_false = self.widen(on_true, lanes), self.widen(on_false, lanes)
        text = f"select {condition.typed}, {on_true.typed}, {on_false.typed}"
        return self.pure(text, on_true.type, lanes, (condition, on_true, on_false))

    def shuffle(self, first: Register, second: Register, picks: Sequence[int]) -> Register:
        text = (
            f"shufflevector {first.typed}, {second.typed}, {literal_vector(Type.I32, picks).typed}"
        )
        return self.pure(text, first.type, len(picks), (first, second))

    def pick(self, sources: Sequence[Register], picks: Sequence[int]) -> Register:
        """A shuffle of any number of vectors, laid end to end, into one of the same length."""
        lanes = len(picks)
        if picks == list(range(lanes)):
            return sources[0]
        first, *others = sorted({pick // lanes for pick in picks})
        result, places = sources[first], [pick % lanes for pick in picks]
        for source in others:
            pairs = zip(picks, places, strict=True)
            places = [lanes + p % lanes if p // lanes == source else at for p, at in pairs]
            result, places = self.shuffle(result, sources[source], places), list(range(lanes))
        return result if places == list(range(lanes)) else self.shuffle(result, result, places)

    def constant_mask(self, is_on: Sequence[bool]) -> Register:
        """With AVX-512, LLVM 22 must not see that a mask is constant: it would turn a narrowing
        store of one lane into a store of the wide type, which overruns the buffer."""
        if not self.globals.machine.has_cheap_masks:
            return literal_vector(Type.BOOL, is_on)
        lanes, bits = len(is_on), sum(on << i for i, on in enumerate(is_on))
        hidden = self.pure(f'call i64 asm "", "=r,0"(i64 {bits})', Type.I64, 1, ())
        mask = self.pure(f"bitcast {hidden.typed} to <64 x i1>", Type.BOOL, 64, [hidden])
        return self.shuffle(mask, mask, range(lanes))

    def first_lane(self, value: Register) -> Register:
        return value if value.lanes == 1 else self.part(value, range(1))

    def part(self, value: Register, lanes: range) -> Register:
        """Some lanes of a vector; a scalar, if it is one."""
        if len(lanes) > 1:
            return self.shuffle(value, value, lanes)
        return self.pure(f"extractelement {value.typed}, i64 {lanes.start}", value.type, 1, [value])
