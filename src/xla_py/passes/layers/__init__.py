"""Lowers and fuses a model's repeated layer once, however often the program unrolled it.

The layers become calls of one computation, and its kernels are later copied to each call.
"""

from __future__ import annotations

from collections.abc import Iterable

from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Layer
from xla_py.machine import Machine
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion.outlining import control_flow_computations, rewrite_control_flow
from xla_py.passes.layers.inlining import without_layers
from xla_py.passes.layers.matching import repeats_in
from xla_py.passes.layers.outlining import outline
from xla_py.passes.registry import register


@register("outline-layers")
@for_machine(Machine)
def outline_layers(module: Module, machine: Machine) -> bool:
    """Turns the entry's repeated layers into calls of one computation."""
    return _outline([module.entry], machine)


@register("outline-inner-layers")
@for_machine(Machine)
def outline_inner_layers(module: Module, machine: Machine) -> bool:
    """As `outline-layers`, in loops and branches."""
    *inner, entry = control_flow_computations(module)
    bodies = {node.body for node in entry if isinstance(node, Layer)} if inner else ()
    return _outline([each for each in inner if each not in bodies], machine)


@register("inline-layers")
def inline_layers(module: Module) -> bool:
    """Gives each layer its own copy of the steps of the computation that it calls."""
    has_layers = any(isinstance(x, Layer) for c in control_flow_computations(module) for x in c)
    return has_layers and rewrite_control_flow(module, without_layers)


def _outline(computations: Iterable[Computation], machine: Machine) -> bool:
    changed = False
    for computation in computations:
        for choices in repeats_in(computation, machine.min_repeated_instructions):
            changed |= any(outline(computation, stack, machine) for stack in choices)
    return changed
