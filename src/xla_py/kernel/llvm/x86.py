"""The one primitive that needs an x86 intrinsic: `dot2`, a total plus the products of two pairs."""

from __future__ import annotations

from xla_py.kernel.expr import Type
from xla_py.kernel.llvm.function import Function, Register

_S16_DOTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_MIN_LANES = 4


def dot2(f: Function, left: Register, right: Register, total: Register, lanes: int) -> Register:
    """The pairs are of bf16 if the total is a float, and otherwise of s16."""
    if lanes < _MIN_LANES:
        result = dot2(f, _lengthen(f, left), _lengthen(f, right), _lengthen(f, total), _MIN_LANES)
        return f.first_lane(result) if lanes == 1 else f.shuffle(result, result, range(lanes))
    halves = f"<{2 * lanes} x {'bfloat' if total.type.is_float else 'i16'}>"
    words = [f.widen(value, lanes) for value in (left, right)]
    pairs = [f.pure(f"bitcast {w.typed} to {halves}", Type.I16, 2 * lanes, [w]) for w in words]
    arguments = [(halves, pair.text) for pair in pairs]
    total = f.widen(total, lanes)
    if total.type.is_float:
        name = f"x86.avx512bf16.dpbf16ps.{32 * lanes}"
        text = f.call(name, total.llvm_type, [(total.llvm_type, total.text), *arguments])
        return f.pure(text, total.type, lanes, [total, *pairs])
    text = f.call(f"x86.{_S16_DOTS[lanes]}", total.llvm_type, arguments)
    return f.binary("add", total, f.pure(text, total.type, lanes, pairs))


def _lengthen(f: Function, value: Register) -> Register:
    return value if value.lanes == 1 else f.shuffle(value, value, [0, 1, 0, 1])
