"""From a fused module to a plan: what runs in which order, and where each array lives."""

from xla_py.passes.planning.buffers import assign_buffers
from xla_py.passes.planning.ordering import order_steps
from xla_py.passes.planning.plan import Plan

__all__ = ["Plan", "assign_buffers", "order_steps"]
