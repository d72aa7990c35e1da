"""A float that follows from four bits is looked up in a register of sixteen lanes, with one
permutation. With fewer lanes, its byte is widened before it is split."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xla_py.backends.cpu.machine import Cpu
from xla_py.hlo.types import Array
from xla_py.kernel.expr import Expr, Type, cast, data_sources, fenced, low_bits, primitive, table
from xla_py.kernel.nest import Nest
from xla_py.kernel.substitution import Substitution
from xla_py.kernel.totals import reduction_of

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("add", "fadd"), operator.add),
    **dict.fromkeys(("sub", "fsub"), operator.sub),
    "fmul": operator.mul,
    "xor": operator.xor,
}

_CLAMPS = {"smin": np.minimum, "umin": np.minimum, "smax": np.maximum, "umax": np.maximum}


class _Function(NamedTuple):
    word: Expr
    shift: int
    """Where the four bits lie in the word."""
    values: Array
    """Integers are unsigned."""


def with_fast_nibbles(nest: Nest, machine: Cpu) -> Nest:
    """For a product, whose loop is short enough for the saving to show."""
    if not machine.has_permute:
        return nest
    functions: dict[Expr, _Function] = {}
    for expr in nest.exprs:
        if function := _nibble(expr) or _continued(expr, functions):
            functions[expr] = _at_source(function)

    def build(function: _Function) -> Expr | None:
        if machine.lanes < 16:
            return _split_when_wide(function)
        return table(Type.F32, function.values.tolist(), _position(function, machine))

    floats = ((x, build(function)) for x, function in functions.items() if x.type is Type.F32)
    faster = {old: new for old, new in floats if new is not None}
    for place in (x for read in nest.reads for x in data_sources(read.offset)):
        if place in functions and (functions[place].values == np.arange(16)).all():
            faster[place] = cast("zext", _position(functions[place], machine), Type.I64)
    if not faster:
        return nest
    reduction = reduction_of(nest)
    substitution = Substitution({axis: axis.index for axis in reduction.axes})
    substitution.preset(faster)
    inputs = tuple(map(substitution.expr, reduction.inputs))
    return replace(nest, reduction=replace(reduction, inputs=inputs))


def _position(function: _Function, machine: Cpu) -> Expr:
    """The four bits as they are, to look up in a table."""
    wide = low_bits(function.word, Type.I32)
    return (wide if machine.lanes >= 16 else fenced(wide)) >> function.shift & 15


def _split_when_wide(function: _Function) -> Expr | None:
    """For a signed or unsigned number plus a constant. Both halves of a byte then share one
    widening, which is part of its load; the fence keeps LLVM from narrowing them again."""
    word, shift, values = function
    bits, offset, is_signed = word.type.bits, values[0], values[8] < values[7]
    numbers = (np.arange(16) ^ 8) - 8 if is_signed else np.arange(16)
    if bits == 32 or (numbers.astype(np.float32) + offset).tobytes() != values.tobytes():
        return None
    is_top = shift == bits - 4
    wide = fenced(cast("sext" if is_signed else "zext", word, Type.I32))
    if is_signed:
        number = primitive("ashr", wide, shift) if is_top else primitive("ashr", wide << 28, 28)
    else:
        number = wide >> shift if is_top else wide & 15
    converted = cast("sitofp", number, Type.F32)
    return converted + float(offset) if offset else converted


def _at_source(function: _Function) -> _Function:
    """With the word as it was before any shift by a constant, if the bits are at one end."""
    word, shift, values = function
    if word.op in ("lshr", "ashr", "shl") and word.args[1].op == "constant":
        place = shift + word.args[1].detail * (-1 if word.op == "shl" else 1)
        if place in (0, word.type.bits - 4):
            return _Function(word.args[0], place, values)
    return function


def _nibble(expr: Expr) -> _Function | None:
    if len(expr.args) != 2 or expr.args[1].op != "constant" or not 8 <= expr.type.bits <= 32:
        return None
    word, number, values = expr.args[0], expr.args[1].detail, np.arange(16)
    if expr.op == "and" and number == 15:
        return _Function(word, 0, _as(values, expr.type))
    if expr.op in ("lshr", "ashr") and number == expr.type.bits - 4:
        return _Function(
            word, number, _as((values ^ 8) - 8 if expr.op == "ashr" else values, expr.type)
        )
    return None


def _continued(expr: Expr, functions: dict[Expr, _Function]) -> _Function | None:
    """If it is a conversion of a known function, or arithmetic on one and a constant."""
    if not expr.args or expr.args[0] not in functions or expr.type in (Type.BOOL, Type.F16):
        return None
    known = functions[expr.args[0]]
    values = known.values
    if expr.op == "cast" and expr.detail in ("sext", "sitofp"):
        values = values.view(f"i{values.itemsize}")
    elif expr.op in _ARITHMETIC and expr.args[1].op == "constant":
        with np.errstate(all="ignore"):
            values = _ARITHMETIC[expr.op](
                values, np.array(expr.args[1].detail).astype(values.dtype)
            )
    elif expr.op in _CLAMPS and expr.args[1].op == "constant":
        if max(values.max(), expr.args[1].detail) >= 128:  # Their signs might matter.
            return None
        values = _CLAMPS[expr.op](values, expr.args[1].detail)
    elif expr.op != "cast" or expr.detail not in ("zext", "trunc", "uitofp"):
        return None
    return known._replace(values=_as(values, expr.type))


def _as(values: Array, type: Type) -> Array:
    return values.astype(f"{'f' if type.is_float else 'u'}{type.bits // 8}")
