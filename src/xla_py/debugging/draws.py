"""Fixes the numbers that a module does not determine, so that two runs can be compared."""

from __future__ import annotations

import numpy as np

from xla_py.backends.callbacks import missing_callbacks
from xla_py.hlo import ops
from xla_py.hlo.builder import full
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.literal import Literal
from xla_py.hlo.module import Module
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.constants import filled
from xla_py.passes.editing import laid_out_as


def pin_draws(module: Module) -> int:
    """Makes each unseeded op draw the same numbers whenever it runs. Returns how many there are."""
    generator = np.random.default_rng(0)
    count = 0
    for computation in module.computations:
        for node in computation:
            if isinstance(node, ops.Rng):
                computation.replace(node, _scaled(node, generator))
            elif isinstance(node, ops.RngGetAndUpdateState):
                state = generator.integers(2**64, size=2, dtype=np.uint64)
                computation.replace(node, ops.Constant(literal=Literal(state)))
            else:
                continue
            count += 1
    return count


def pin_callbacks(module: Module) -> None:
    """Puts zeros in the place of the Python callbacks, so that every backend can run the rest."""
    for node in missing_callbacks(module):
        assert node.parent is not None
        node.custom_call_has_side_effect = False
        node.parent.replace(node, laid_out_as(full(node.shape, 0).node, node.shape))


def _scaled(node: ops.Rng, generator: np.random.Generator) -> Instruction:
    is_uniform = node.distribution == "rng_uniform"
    draws = (generator.random if is_uniform else generator.standard_normal)(node.dims)
    a, b = (
        filled(ops.Convert(x, shape=x.shape.with_type(ElementType.F64)), node.dims)
        for x in node.operands
    )
    scale = ops.Subtract(b, a) if is_uniform else b
    value: Instruction = ops.Add(a, ops.Multiply(scale, ops.Constant(literal=Literal(draws))))
    if node.element_type.kind is not Kind.FLOAT:
        value = ops.Floor(value)
    return ops.Convert(value, shape=node.shape, name=node.name)
