"""The primitives that need x86 intrinsics: products of words' parts, scaling, and tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xla_py.kernel.expr import Type
from xla_py.kernel.llvm.function import Function, Register, literal, type_text
from xla_py.machine import Machine

_S16_DOTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_MIN_LANES = 4
_PERMUTES = {
    (Type.I32, 8): "avx2.permd",
    (Type.F32, 8): "avx2.permps",
    (Type.I32, 16): "avx512.permvar.si.512",
    (Type.F32, 16): "avx512.permvar.sf.512",
    (Type.I64, 8): "avx512.permvar.di.512",
    (Type.F64, 8): "avx512.permvar.df.512",
}
_MAX_TABLE_REGISTERS = 4


def dot(
    f: Function, op: str, left: Register, right: Register, total: Register, lanes: int
) -> Register:
    """`dot2` takes pairs, of bf16 if the total is a float and otherwise of s16. `dot4` takes four
    u8 on the left, and four s8 on the right."""
    if lanes < _MIN_LANES:
        left, right, total = (_lengthen(f, value) for value in (left, right, total))
        result = dot(f, op, left, right, total, _MIN_LANES)
        return f.first_lane(result) if lanes == 1 else f.shuffle(result, result, range(lanes))
    parts = f"<{2 * lanes} x {'bfloat' if total.type.is_float else 'i16'}>"
    parts = f"<{4 * lanes} x i8>" if op == "dot4" else parts
    words = [f.widen(value, lanes) for value in (left, right)]
    pairs = [f.pure(f"bitcast {w.typed} to {parts}", Type.I16, 2 * lanes, [w]) for w in words]
    arguments = [(parts, pair.text) for pair in pairs]
    total = f.widen(total, lanes)
    if total.type.is_float or op == "dot4":
        name = f"x86.{'avx512.vpdpbusd' if op == 'dot4' else 'avx512bf16.dpbf16ps'}.{32 * lanes}"
        text = f.call(name, total.llvm_type, [(total.llvm_type, total.text), *arguments])
        return f.pure(text, total.type, lanes, [total, *pairs])
    text = f.call(f"x86.{_S16_DOTS[lanes]}", total.llvm_type, arguments)
    return f.binary("add", total, f.pure(text, total.type, lanes, pairs))


def scaled(f: Function, x: Register, n: Register) -> Register:
    """`x * 2^n`, rounded once. Both have the same lanes."""
    type, lanes, bits = x.type, x.lanes, x.lanes * x.type.bits
    if bits < 128:
        wide = (
            _lengthen(f, value) if lanes > 1 else f.widen(value, _MIN_LANES) for value in (x, n)
        )
        return f.part(scaled(f, *wide), range(lanes))
    if bits > 512:
        return _in_halves(f, partial(scaled, f), x, n)
    arguments = [(x.llvm_type, text) for text in (x.text, n.text, "poison")]
    arguments.append((f"i{max(8, lanes)}", "-1"))  # No mask.
    if bits == 512:
        arguments.append(("i32", "4"))  # The current rounding.
    name = f"x86.avx512.mask.scalef.{'ps' if type is Type.F32 else 'pd'}.{bits}"
    return f.pure(f.call(name, x.llvm_type, arguments), type, lanes, (x, n))


def table_width(machine: Machine, type: Type, entries: int, lanes: int) -> int:
    """How many entries each register takes, if `look_up` serves this table; or else 0."""
    width = machine.vector_bytes * 8 // type.bits
    fits = lanes % width == 0 and entries <= _MAX_TABLE_REGISTERS * width
    return width if machine.has_permute and fits and (type, width) in _PERMUTES else 0


def look_up(f: Function, parts: Sequence[Register], positions: Register) -> Register:
    """The entries of a table that lies in these registers."""
    type, width = parts[0].type, parts[0].lanes
    if positions.lanes > width:
        return _in_halves(f, partial(look_up, f, parts), positions)
    integer = Type.integer(type.bits)
    positions = f.cast("zext" if positions.type.bits < type.bits else "trunc", positions, integer)
    found: list[Register] = []
    for number, part in enumerate(parts):
        arguments = [(value.llvm_type, value.text) for value in (part, positions)]
        text = f.call(f"x86.{_PERMUTES[type, width]}", type_text(type, width), arguments)
        found.append(f.pure(text, type, width, (part, positions)))
        if number:
            is_here = f.binary("icmp uge", positions, literal(integer, number * width), Type.BOOL)
            found[-1] = f.select(is_here, found[-1], found[-2])
    return found[-1]


def _in_halves(f: Function, write: Callable[..., Register], *vectors: Register) -> Register:
    """An intrinsic takes one register, and a value may span several."""
    lanes = vectors[0].lanes
    runs = range(lanes // 2), range(lanes // 2, lanes)
    low, high = (write(*(f.part(vector, run) for vector in vectors)) for run in runs)
    return f.shuffle(low, high, range(lanes))


def _lengthen(f: Function, value: Register) -> Register:
    return value if value.lanes == 1 else f.shuffle(value, value, [0, 1, 0, 1])
