"""The primitives that need x86 intrinsics: a total plus the products of two words' parts."""

from __future__ import annotations

from xla_py.kernel.expr import Type
from xla_py.kernel.llvm.function import Function, Register

_S16_DOTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_MIN_LANES = 4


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


def _lengthen(f: Function, value: Register) -> Register:
    return value if value.lanes == 1 else f.shuffle(value, value, [0, 1, 0, 1])
