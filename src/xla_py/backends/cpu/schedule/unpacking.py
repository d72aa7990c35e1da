"""Sums over numbers that are packed several to a word take a whole word at each step.

The word is then loaded once, and the selects and shifts that pick its parts become constants.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.schedule.nibbles import with_fast_nibbles
from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr
from xla_py.kernel.nest import Nest
from xla_py.kernel.totals import reduction_of


def by_whole_words(nest: Nest, machine: Cpu) -> Nest:
    if not (nest.reduction and nest.reduction.is_product):
        return nest
    for axis in nest.reduced_axes:
        parts = _concatenated_parts(nest, axis) or _shifted_parts(nest, axis)
        if 1 < parts <= machine.max_word_parts and parts * len(nest.exprs) <= machine.max_nest_size:
            if parts < axis.extent:
                nest, axis, _ = nest.split(axis, axis.extent // parts)
            nest = _unrolled(nest, axis)
            break
    return with_fast_nibbles(nest, machine)


def _concatenated_parts(nest: Nest, axis: Axis) -> int:
    """Into how many equal runs the axis falls, for its selects to be decided in each."""
    seams = [c.constant + 1 for c in nest.conditions if c.terms == {axis: -1}]
    return axis.extent // math.gcd(axis.extent, *seams) if seams else 0


def _shifted_parts(nest: Nest, axis: Axis) -> int:
    """Its extent, if it only says how far to shift a word."""
    shifts = (expr.args for expr in nest.exprs if expr.op in ("lshr", "ashr"))
    is_shift = any(axis in by.axes and word.axes and axis not in word.axes for word, by in shifts)
    return axis.extent if is_shift else 0


def _unrolled(nest: Nest, axis: Axis) -> Nest:
    copies = [nest.substitute({axis: Index.of(i)}) for i in range(axis.extent)]
    first = reduction_of(copies[0])

    def step(totals: Sequence[Expr], factors: Sequence[Expr]) -> Sequence[Expr]:
        for i in range(0, len(factors), len(first.inputs)):
            totals = first.step(totals, factors[i : i + len(first.inputs)])
        return totals

    inputs = tuple(factor for copy in copies for factor in reduction_of(copy).inputs)
    return replace(copies[0], reduction=replace(first, inputs=inputs, step=step))
