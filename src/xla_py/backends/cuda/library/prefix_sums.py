"""Turns cumulative sums along the last dimension into calls of our kernel."""

from __future__ import annotations

from xla_py.backends.cuda.library.targets import MAX_ELEMENTS, PREFIX_SUM
from xla_py.backends.cuda.machine import Gpu
from xla_py.hlo import ops
from xla_py.hlo.attributes import WindowDim
from xla_py.hlo.builder import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.reduction import is_sum
from xla_py.hlo.types import ElementType
from xla_py.passes.constants import uniform_number
from xla_py.passes.library.calls import call
from xla_py.passes.rules import RuleSet

RULES = RuleSet("cuda-prefix-sums")

_TYPES = [ElementType[name] for name in ("S32", "U32", "S64", "U64", "F32", "F64")]


@RULES.rule(ops.ReduceWindow, takes_machine=True)
def lower_cumulative_sum(node: ops.ReduceWindow, machine: Gpu) -> Instruction | None:
    """JAX writes one as a window as long as the row, padded on one side."""
    x, reducer = Value(node.operand), node.to_apply
    if len(node.inputs) > 1 or x.element_type not in _TYPES or not x.rank:
        return None
    length, (*others, window) = x.dims[-1], node.window
    is_plain = is_sum(reducer) and uniform_number(node.inits[0]) == 0
    if not is_plain or any(w != WindowDim(1) for w in others):
        return None
    if length < machine.min_library_prefix or not 0 < x.shape.size <= MAX_ELEMENTS:
        return None
    rows = x.reshape(x.shape.size // length, length)
    if window == WindowDim(length, pad_low=length - 1):
        return _sums(rows, machine.row_run).reshape(x.dims).node
    if window == WindowDim(length, pad_high=length - 1):
        return _sums(rows.reverse(1), machine.row_run).reverse(1).reshape(x.dims).node
    return None


def _sums(x: Value, piece: int) -> Value:
    """A thread block takes one row, so a longer one is cut into pieces that run side by side."""
    rows, length = x.dims
    if length <= piece:
        return call(PREFIX_SUM, [x], [x.shape], rows=rows, length=length)[0]
    count = -(-length // piece)
    pieces = x.pad([(0, 0), (0, count * piece - length)]).reshape(rows * count, piece)
    within = _sums(pieces, piece).reshape(rows, count, piece)
    before = _sums(within[:, :, -1], piece).pad([(0, 0), (1, -1)])
    whole = within + before.broadcast_to(within.dims, (0, 1))
    return whole.reshape(rows, count * piece).slice_along(1, 0, length)
