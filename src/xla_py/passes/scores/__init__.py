"""Passes for a product that dwarfs its operands, as attention's scores do, and for what follows."""

from xla_py.passes.scores.orienting import orient_scores
from xla_py.passes.scores.repeats import share_repeated_operands
from xla_py.passes.scores.striping import stripe_wide_products

__all__ = ["orient_scores", "share_repeated_operands", "stripe_wide_products"]
