"""Calls of the two targets that expansions need from whatever hosts the program."""

from __future__ import annotations

from xla_py.hlo import ops
from xla_py.hlo.builder import Value
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.constants import uniform_number
from xla_py.passes.editing import make_tuple
from xla_py.passes.rules import RuleSet

RULES = RuleSet("run-time")


def _call(target: str, operands: list[Instruction], shape: Shape, attribute: str) -> Instruction:
    return ops.CustomCall(
        *operands,
        shape=shape,
        custom_call_target=target,
        api_version="API_VERSION_TYPED_FFI",
        custom_call_has_side_effect=True,
        backend_config=f"{{{attribute}}}",
    )


def check(condition: Value, node: Instruction, fault: str, *numbers: Value) -> Instruction:
    """An effect, of empty tuple shape, that fails the run in the name of `node` unless it holds.

    The message ends with the `numbers`.
    """
    place = f"{node.location}: " if node.location else ""
    message = f"{place}{node.opcode} {node.name}: {fault}".encode()
    escaped = "".join(
        chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in message
    )
    operands = [condition.node, *(number.astype(ElementType.S64).node for number in numbers)]
    return _call("xla_py.check", operands, Shape.tuple_of([]), f'message = "{escaped}"')


@RULES.rule(ops.RngGetAndUpdateState)
def read_hidden_counter(node: ops.RngGetAndUpdateState) -> Instruction:
    return _call("xla_py.advance_rng_counter", [], node.shape, f"delta = {node.delta} : i64")


@RULES.rule(ops.CustomCall)
def check_shape_assertion(node: ops.CustomCall) -> Instruction | None:
    """JAX asserts what a shape-polymorphic export assumed of its arguments."""
    if node.custom_call_target != "shape_assertion":
        return None
    if not node.operands or node.operand.shape != Shape("pred") or node.shape != Shape.tuple_of([]):
        node.unsupported('"shape_assertion" takes a pred[] first, and gives an empty tuple')
    if uniform_number(node.operand):
        return make_tuple([])
    return check(Value(node.operand), node, "the arguments' shapes break an assertion")
