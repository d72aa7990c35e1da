"""Which function gives the expression of each elementwise op, for each kind of element."""

from xla_py.hlo.op_table import OpTable
from xla_py.kernel.expr import Expr

FLOAT: OpTable[Expr] = OpTable()
"""Functions of f32 or f64 values. Narrower floats are decoded first, and the result is rounded."""

INTEGER: OpTable[Expr] = OpTable()
"""Functions of the element type and the operands. Sub-byte results are wrapped afterwards."""
