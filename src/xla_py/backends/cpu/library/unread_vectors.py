"""JAX's `eigvalsh` asks LAPACK for the eigenvectors too, which are most of the work."""

from __future__ import annotations

import re

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet

_RULES = RuleSet("skip-unread-vectors")
_TARGET = re.compile(r"lapack_[sdcz](\w+)_ffi")
_VALUES_AND_INFO = {"syevd": (1, 2), "heevd": (1, 2), "gesdd": (1, 4)}
_MODE_WITH_VECTORS = re.compile(rf"\bmode = (?:{ord('V')}|{ord('S')}|{ord('A')})\b")


@register("skip-unread-vectors")
def skip_unread_vectors(module: Module) -> bool:
    """Asks `eigh` and SVD for their values alone, where nothing reads their vectors."""
    return _RULES.apply(module)


@_RULES.rule(ops.CustomCall)
def _ask_for_values(node: ops.CustomCall) -> Instruction | None:
    match = _TARGET.fullmatch(node.custom_call_target)
    kept = _VALUES_AND_INFO.get(match[1], ()) if match else ()
    if not kept or node.parent is None or node is node.parent.root:
        return None
    if not all(isinstance(u, ops.GetTupleElement) and u.index in kept for u in node.users):
        return None
    config, count = _MODE_WITH_VECTORS.subn(f"mode = {ord('N')}", node.backend_config)
    return node.clone(backend_config=config) if count else None
