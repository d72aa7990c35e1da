"""Works through wide products a stripe at a time, so that they are never stored.

Attention's scores are far larger than the queries and keys that they come from, and than all that
is made of them. Row fusion hides them in the forward pass. The backward pass sums over their rows
as well as over their columns, so it becomes a loop over stripes of rows, which computes each
stripe's scores again and adds to the gradients in place.
"""

from __future__ import annotations

from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.outlining import control_flow_computations
from xla_py.passes.registry import register
from xla_py.passes.scores.looping import run_in_stripes
from xla_py.passes.scores.regions import regions_in


@register("stripe-wide-products")
@for_machine(Machine)
def stripe_wide_products(module: Module, machine: Machine) -> bool:
    """Makes a loop over stripes of each wide product whose rows are summed over."""
    changed = False
    for computation in control_flow_computations(module):
        if regions := list(regions_in(computation, machine)):
            run_in_stripes(computation, regions, machine)
            changed = True
    return changed
