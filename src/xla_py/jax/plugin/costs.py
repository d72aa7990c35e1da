"""What JAX's `cost_analysis()` reports: the work of a module, before or after its passes."""

from __future__ import annotations

import math
from collections import Counter

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.elementwise import MathFunction
from xla_py.hlo.ops.internal import Blocks, Contract, Parts, Prefix
from xla_py.machine.costs import multiplications
from xla_py.passes.fusion.accesses import least_bytes

_CONTROL = (ops.Call, ops.While, ops.Conditional)
_PLUMBING = (ops.Parameter, ops.Constant, ops.Tuple, ops.GetTupleElement)
_BYTES = "bytes accessed"


def estimate_costs(module: Module) -> dict[str, float]:
    """A loop counts as one trip, and a conditional as all its branches. What stays inside a kernel
    is no access. As in XLA, a function such as `exp` is a transcendental, and not a flop."""
    totals: dict[Computation, Counter[str]] = {}
    for computation in module.computations:
        total = totals[computation] = Counter({"flops": 0, "transcendentals": 0, _BYTES: 0})
        for node in computation:
            if isinstance(node, Parts):
                total.update({name: n * node.count for name, n in totals[node.body].items()})
            elif isinstance(node, _CONTROL):
                for callee in node.callees:
                    total.update(totals[callee])
            elif isinstance(node, ops.Fusion):
                total.update({**totals[node.calls], _BYTES: _bytes(node)})
            elif not isinstance(node, _PLUMBING):
                kind = "transcendentals" if isinstance(node, MathFunction) else "flops"
                total.update({kind: _operations(node), _BYTES: _bytes(node)})
    return {name: float(amount) for name, amount in totals[module.entry].items()}


def _bytes(node: Instruction) -> int:
    if isinstance(node, Blocks):
        return least_bytes(node)
    return sum(x.shape.nbytes for x in (node, *node.operands))


def _operations(node: Instruction) -> int:
    if isinstance(node, Contract):
        return 2 * math.prod(node.label_sizes.values()) * _per_word(node)
    if isinstance(node, ops.Dot | ops.Convolution):
        return 2 * multiplications(node)
    if isinstance(node, ops.Reduce | Prefix):
        return node.operands[0].shape.size
    return node.shape.size if isinstance(node, ops.Elementwise) else 0


def _per_word(node: Contract) -> int:
    """How many numbers an element of an operand holds."""
    return node.lhs.element_type.bits // node.part_types[0].bits
