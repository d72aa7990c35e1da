"""Keeps the bf16 dot instruction from flushing subnormals.

It takes subnormal operands for zero, and flushes subnormal totals. So each block first finds the
least magnitudes among what it will multiply, and uses the instruction only if neither can happen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule import schedule
from xla_py.hlo.index import Index
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Contract
from xla_py.hlo.types import ElementType
from xla_py.kernel.expr import Expr, Type, cast, constant, primitive
from xla_py.kernel.memory import Access, Buffer, load
from xla_py.kernel.nest import Nest, Reduction
from xla_py.kernel.program import Kernel, Section, When
from xla_py.kernel.substitution import from_data
from xla_py.kernel.totals import Totals, reduction_of

_BIAS, _FRACTION_BITS = 127, 7

_LEAST_EXPONENT_SUM = 2 * (_BIAS + _FRACTION_BITS) + 1 - _BIAS
"""With biased exponents that add up to this, a product's last bit is a normal number. Every total
is then a multiple of that bit, so none is subnormal."""


def uses_bf16_pairs(hero: Instruction) -> bool:
    return isinstance(hero, Contract) and hero.in_pairs and hero.element_type is ElementType.F32


def schedule_bf16_pairs(
    buffers: Sequence[Buffer], blocks: int, nests: Sequence[Nest], machine: Cpu
) -> Kernel:
    least = Buffer("least", Type.I32, 2, is_output=True)
    places = [Access(least, Index.of(side)) for side in range(least.size)]
    margin = _margin(*map(load, places))
    # Unpacked operands take twice the registers, and a smaller tile is less to compile.
    frugal = replace(machine, registers=machine.registers // 2)
    sections: list[Section] = []
    for nest in nests:
        for factor, place in zip(reduction_of(nest).inputs, places, strict=True):
            sections += (
                s._replace(decisions=()) for s in schedule(_least(nest, factor, place), machine)
            )
        sections += (s._replace(body=[When([margin], s.body)]) for s in schedule(nest, machine))
        unpacked = replace(nest, reduction=replace(reduction_of(nest), step=_add_both_products))
        for section in schedule(unpacked, frugal):
            sections.append(
                section._replace(body=[When([-1 - margin], section.body)], decisions=())
            )
    return Kernel(buffers, blocks, sections, locals=[least])


def _least(nest: Nest, pairs: Expr, place: Access) -> Nest:
    """Finds the least *key* in each half of the pairs. As an s16, a key is a magnitude less one,
    with the sign bit set: that orders magnitudes, and wraps zero round to the top."""

    def merge(first: Totals, second: Totals) -> Totals:
        return [primitive("min2", first[0], second[0])]

    keys = (pairs | 0x8000_8000) - 0x0001_0001
    axes = tuple(axis for axis in nest.all_axes if axis in pairs.axes)
    none = constant(Type.I32, 0x7FFF_7FFF)
    reduction = Reduction(axes, (keys,), (none,), merge, merge, (place,), list)
    return Nest(nest.block, nest.first_block, (), (), reduction)


def _margin(*keys: Expr) -> Index:
    """At least 0 if the instruction is exact on operands with these least keys."""
    exponents = []
    for pair in keys:
        magnitudes = pair ^ 0x8000_8000
        least = primitive("umin", magnitudes & 0xFFFF, primitive("lshr", magnitudes, 16))
        exponents.append(cast("zext", primitive("lshr", least + 1, _FRACTION_BITS), Type.I64))
    left, right = exponents
    margin = primitive(
        "smin", primitive("smin", left, right) - 1, left + right - _LEAST_EXPONENT_SUM
    )
    return from_data(margin, -(2**16), 2**16)


def _add_both_products(totals: Totals, pairs: Totals) -> Totals:
    """In the instruction's order: the second of each pair first."""
    (total,) = totals
    for halves in ([pair & 0xFFFF_0000 for pair in pairs], [pair << 16 for pair in pairs]):
        total = primitive("fma", *(cast("bitcast", half, Type.F32) for half in halves), total)
    return [total]
