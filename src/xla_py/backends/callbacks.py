"""Stand-ins for JAX's Python callbacks, whose functions stayed in the process that lowered them.

Equinox and Diffrax programs hold callbacks that run only to report an error, so such a module is
worth running although its callbacks cannot be.
"""

from __future__ import annotations

import re
from typing import Any

from xla_py.hlo import ops
from xla_py.hlo.literal import named_leaves
from xla_py.hlo.module import Module
from xla_py.runtime.custom_calls import find_target, register_custom_call_target

_TARGETS = re.compile(r"xla_(\w+_)?python_[cg]pu_callback|xla_py\.jax\.plugin\.callback")
_GIVES_ZEROS, _FAILS = "xla_py.skipped_callback", "xla_py.missing_callback"


def missing_callbacks(module: Module) -> list[ops.CustomCall]:
    """Those whose target nobody has registered."""
    return [
        node
        for computation in module.computations
        for node in computation
        if isinstance(node, ops.CustomCall)
        and _TARGETS.fullmatch(node.custom_call_target)
        and find_target(node.custom_call_target) is None
    ]


def _gives_values(node: ops.CustomCall) -> bool:
    return any(leaf.is_array and leaf.size for _, leaf in node.shape.leaves())


def stand_in_for_callbacks(module: Module, with_zeros: bool) -> str:
    """Edits the module, and returns what a user should be told, if anything.

    A callback without results does nothing. Another gives zeros, or else fails when it is reached.
    """
    nodes = missing_callbacks(module)
    note = zeros_note(module) if with_zeros else _skipping_note(nodes)
    for node in nodes:
        fails = _gives_values(node) and not with_zeros
        node.custom_call_target = _FAILS if fails else _GIVES_ZEROS
        register_custom_call_target(node.custom_call_target, _fail if fails else _give_zeros)
    return note


def zeros_note(module: Module) -> str:
    nodes = missing_callbacks(module)
    if not any(map(_gives_values, nodes)):
        return _skipping_note(nodes)
    return "the module's Python callbacks are not in it, so any that is reached gives zeros"


def _skipping_note(nodes: list[ops.CustomCall]) -> str:
    skips = not all(map(_gives_values, nodes))
    return "Python callbacks without results, such as jax.debug.print, are skipped" * skips


def _give_zeros(out: Any, *operands: Any, **attributes: Any) -> None:
    for _, array in named_leaves(out):
        array[...] = 0


def _fail(out: Any, *operands: Any, **attributes: Any) -> None:
    raise LookupError(
        "the program reached a Python callback, whose function is not in the module. Equinox and "
        "Diffrax reach one when a run-time check fails, as random arguments can make it"
    )
