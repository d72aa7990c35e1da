"""We know every opcode, attribute and CPU target that the installed jaxlib knows."""

import re
from pathlib import Path

import pytest

import xla_py
from xla_py.errors import XlaError
from xla_py.hlo import ops
from xla_py.hlo.ops.targets import MATH_TARGETS
from xla_py.runtime.custom_calls import find_target

jax = pytest.importorskip("jax")
from jaxlib import _hlo, xla_client  # noqa: E402

EVERY_OP = xla_py.parse_hlo((Path(__file__).parents[1] / "fuzz/every_op.hlo").read_text())
ONE_OF_EACH = {node.opcode: node for node in EVERY_OP.entry}

NOT_KNOWN = {
    "convolution": {"block_scaling_config"},  # JAX cannot write it.
    "dot": {"block_scaling_config", "sparsity_config"},  # Known with more operands, as they need.
}


def allowed_attributes(parse, text):
    """Both parsers list them when they meet an unknown one. Nothing if the opcode is unknown."""
    with pytest.raises((XlaError, RuntimeError)) as caught:
        parse(text)
    if "Unknown opcode" in str(caught.value):
        return set()
    return set(re.search("(?:Allowed attributes|it has): (.*)", str(caught.value))[1].split(", "))


def assert_known(text, excused=()):
    theirs = allowed_attributes(_hlo.hlo_module_from_text, text)
    assert theirs.difference(excused) <= allowed_attributes(xla_py.parse_hlo, text)


def test_the_attributes_of_a_module():
    assert_known("HloModule m, zzz=1 ENTRY e { x = f32[] parameter(0) }")


# XLA looks at the operands of these before their attributes.
@pytest.mark.parametrize("opcode", sorted(ONE_OF_EACH.keys() - {"async-update", "async-done"}))
def test_the_attributes_of_an_op(opcode):
    node = ONE_OF_EACH[opcode]
    lines = [f"p{i} = {x.shape} parameter({i})" for i, x in enumerate(node.operands)]
    operands = ", ".join(f"p{i}" for i in range(len(lines)))
    if isinstance(node, ops.Parameter | ops.Constant):
        lines.append(f"y = f32[] {opcode}(0), zzz=1")
    else:
        lines.append(f"y = {node.shape} {opcode}({operands}), zzz=1")
    assert_known("HloModule m ENTRY e {\n" + "\n".join(lines) + "\n}", NOT_KNOWN.get(opcode, ()))


def test_the_custom_call_targets():
    jax.devices("cpu")  # Until then, JAX holds its targets back.
    theirs = {name for name in xla_client.custom_call_targets("cpu") if name.endswith("_ffi")}
    assert len(theirs) > 50
    assert {name for name in theirs if not find_target(name)} <= MATH_TARGETS.keys()
