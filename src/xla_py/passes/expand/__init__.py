"""Reduces the op set to the core that backends compile."""

from xla_py.passes.expand.complex import decompose_complex
from xla_py.passes.expand.composites import expand_composites
from xla_py.passes.expand.dynamic import remove_dynamic_dimensions
from xla_py.passes.expand.dynamic_indices import split_dynamic_indices
from xla_py.passes.expand.math_calls import expand_math_calls
from xla_py.passes.registry import Pass

EXPANSIONS: list[Pass] = [
    expand_math_calls,  # First, so that the others see elementwise ops.
    split_dynamic_indices,
    remove_dynamic_dimensions,  # Early, so that every other expansion sees static shapes.
    expand_composites,
]
"""What every backend runs before layout assignment. `decompose_complex` runs after it."""

__all__ = ["EXPANSIONS", "decompose_complex", "expand_composites", "remove_dynamic_dimensions"]
