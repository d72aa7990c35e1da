"""The scale that a run of quantised weights shares is applied once, to their sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xla_py.hlo.index import Axis
from xla_py.kernel.expr import Expr
from xla_py.kernel.nest import Nest
from xla_py.kernel.totals import reduction_of


def with_scale_apart(nest: Nest, axis: Axis) -> Nest | None:
    """For a product with its lanes along `axis`. The new nest sums without the scale, which is the
    last of its inputs."""
    reduction = reduction_of(nest)
    factors = [x for x in reduction.inputs if x.op != "upcoming"]
    weights = [x for x in factors if axis in x.axes]
    if 2 * len(weights) != len(factors) or any(x.op != "fmul" for x in weights):
        return None
    for side in (0, 1):
        scale, unscaled = weights[0].args[side], {x: x.args[1 - side] for x in weights}
        if (
            scale.axes.isdisjoint(reduction.axes)
            and all(x.args[side] is scale for x in weights)
            and all(map(_is_quantised, unscaled.values()))
        ):

            def step(totals: Sequence[Expr], inputs: Sequence[Expr]) -> Sequence[Expr]:
                return reduction.step(totals, inputs[:-1])

            inputs = (*(unscaled.get(x, x) for x in reduction.inputs), scale)
            return replace(nest, reduction=replace(reduction, inputs=inputs, step=step))
    return None


def _is_quantised(value: Expr) -> bool:
    """Whether it was an integer, but for its zero point."""
    value = value.args[0] if value.op in ("fsub", "fadd") else value
    return value.op == "table" or (value.op == "cast" and value.detail in ("sitofp", "uitofp"))
