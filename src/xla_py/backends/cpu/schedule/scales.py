"""The scale that a run of quantised weights shares is applied once, to their sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xla_py.hlo.index import Axis
from xla_py.kernel.expr import Expr
from xla_py.kernel.math.basics import fma
from xla_py.kernel.nest import Nest, Reduction
from xla_py.kernel.totals import reduction_of

_MAX_CODES = 256


def with_scale_apart(nest: Nest, axis: Axis) -> Nest | None:
    """For a product whose scale is the same all along its sum. The new nest sums without it, and
    has it as the last of its inputs."""
    reduction = reduction_of(nest)
    inputs = _unscaled(reduction, axis)
    if not inputs or not inputs[-1].axes.isdisjoint(reduction.axes):
        return None

    def step(totals: Sequence[Expr], inputs: Sequence[Expr]) -> Sequence[Expr]:
        return reduction.step(totals, inputs[:-1])

    return replace(nest, reduction=replace(reduction, inputs=inputs, step=step))


def with_scale_once(nest: Nest, axis: Axis) -> Nest | None:
    """For a product whose every step takes several weights of one group."""
    reduction = reduction_of(nest)
    if len(reduction.inputs) < 4 or not (inputs := _unscaled(reduction, axis)):
        return None

    def step(totals: Sequence[Expr], inputs: Sequence[Expr]) -> Sequence[Expr]:
        (products,) = reduction.step([totals[0].like(-0.0)], inputs[:-1])
        return [fma(products, inputs[-1], totals[0])]

    return replace(nest, reduction=replace(reduction, inputs=inputs, step=step))


def _unscaled(reduction: Reduction, axis: Axis) -> tuple[Expr, ...]:
    """Its inputs without the scale, and then the scale; nothing unless each product has it once."""
    factors = [x for x in reduction.inputs if x.op != "upcoming"]
    for own in (factors[1::2], factors[::2]) if reduction.is_product else ():
        for side in (0, 1) if all(x.op == "fmul" and axis in x.axes for x in own) else ():
            scale, bare = own[0].args[side], {x: x.args[1 - side] for x in own}
            is_shared = all(_is_same(x.args[side], scale) for x in own)
            is_alone = sum(x in bare for x in factors) == len(own)
            if is_shared and is_alone and all(map(_is_quantised, bare.values())):
                return *(bare.get(x, x) for x in reduction.inputs), scale
    return ()


def _is_same(first: Expr, second: Expr) -> bool:
    return first is second or (first.op == second.op == "load" and first.detail == second.detail)


def _is_quantised(value: Expr) -> bool:
    """Whether it was an integer, but for its zero point, or an entry of a small table."""
    while value.op in ("fsub", "fadd"):
        value = value.args[0]
    if value.op == "load":
        return bool(value.args) and value.detail.buffer.size <= _MAX_CODES
    return value.op == "table" or (value.op == "cast" and value.detail in ("sitofp", "uitofp"))
