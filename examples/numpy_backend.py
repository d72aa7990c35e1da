"""A backend of your own: it runs xla_py's passes, and then writes the module as NumPy source.

Try `xla-py opt softmax.hlo --plugin numpy_backend.py --backend numpy --emit source`, or `check`.
"""

from pathlib import Path
from types import MappingProxyType

import numpy as np

import xla_py
from xla_py import backends, passes
from xla_py.hlo import ops
from xla_py.passes.combiners import operator_of
from xla_py.passes.expand import EXPANSIONS

TYPES = ("pred", "s32", "f32", "f64")
UFUNCS = {name: name for name in ("add", "subtract", "multiply", "maximum", "minimum", "abs")}
UFUNCS |= {"negate": "negative", "exponential": "exp", "log": "log", "sqrt": "sqrt", "tanh": "tanh"}


def expression(node, *xs):
    """NumPy for one instruction, whose operands are in the variables `xs`."""
    if any(str(leaf.element_type) not in TYPES for _, leaf in node.shape.leaves()):
        node.unsupported(f"the numpy backend has only {', '.join(TYPES)}")
    match node:
        case ops.Parameter():
            return f"arguments[{node.number}]"
        case ops.Constant() if node.shape.is_array:
            return f"np.array({node.value.tolist()}, '{node.value.dtype}').reshape({node.dims})"
        case ops.Tuple():
            return f"({''.join(f'{x}, ' for x in xs)})"
        case ops.GetTupleElement():
            return f"{xs[0]}[{node.index}]"
        case ops.Reshape():
            return f"{xs[0]}.reshape({node.dims})"
        case ops.Transpose():
            return f"{xs[0]}.transpose({node.dimensions})"
        case ops.Broadcast() if list(node.dimensions) == sorted(node.dimensions):
            new = tuple(d for d in range(len(node.dims)) if d not in node.dimensions)
            return f"np.broadcast_to(np.expand_dims({xs[0]}, {new}), {node.dims})"
        case ops.Divide() if node.element_type.dtype.kind == "f":
            return f"{xs[0]} / {xs[1]}"
        case ops.Dot() if not node.lhs_batch_dims:
            lhs, rhs = (f"{x}.astype('{node.element_type.dtype}')" for x in xs)
            axes = node.lhs_contracting_dims, node.rhs_contracting_dims
            return f"np.tensordot({lhs}, {rhs}, {axes})"
        case ops.Reduce() if (op := operator_of(node.to_apply)) and op.opcode in UFUNCS:
            how = f"{node.dimensions}, {xs[0]}.dtype, initial={xs[1]}"
            return f"np.{UFUNCS[op.opcode]}.reduce({xs[0]}, {how})"
        case _ if node.opcode in UFUNCS:
            return f"np.{UFUNCS[node.opcode]}({', '.join(xs)})"
    node.unsupported("the numpy backend cannot write it")  # The error points into the user's text.


def source(module):
    names, lines = {}, ["import numpy as np", "from numpy import inf, nan", "def main(*arguments):"]
    for node in module.entry:  # Operands come before their users.
        names[node] = f"v{len(names)}"
        lines.append(f"    {names[node]} = {expression(node, *map(names.get, node.operands))}")
    return "\n".join([*lines, f"    return {names[module.entry.root]}"])


class NumpyBackend(backends.Backend):
    name = "numpy"
    # These leave one computation of few kinds of op, and have done what needs no arguments.
    pipeline = ("inline-calls", *EXPANSIONS, *passes.OPTIMIZATIONS)
    stages = MappingProxyType({"hlo": str, "source": source})

    def compile(self, module, options):
        namespace = {}
        exec(source(self.lower(module, options)), namespace)
        return backends.PythonExecutable(module, np.errstate(all="ignore")(namespace["main"]))


backends.register(NumpyBackend())

if __name__ == "__main__":
    softmax = xla_py.load(Path(__file__).with_name("softmax.hlo"))
    x = np.random.default_rng(0).standard_normal((2048, 1024), np.float32)
    mine, native = (xla_py.compile(softmax, backend)(x) for backend in ("numpy", "cpu"))
    print(f"numpy and cpu differ by at most {np.abs(mine - native).max():.1e}")
