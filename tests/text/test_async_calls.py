"""JAX's asynchronous collectives, which are pairs of custom calls."""

import pytest

import xla_py
from xla_py.errors import VerificationError

CONFIG = '{"all_gather_dimension": 0, "replica_groups": [[0, 1]]}'
PAIR = f"""
x = f32[2] parameter(0)
a = f32[4] custom-call(x), custom_call_target="all-gather-start",
    frontend_attributes={{async_collective_config={CONFIG}}}
ROOT b = f32[4] custom-call(a), custom_call_target="all-gather-done"
"""


def test_a_pair_is_read_as_the_plain_op():
    _, gather = xla_py.parse_hlo(PAIR).entry
    assert (gather.opcode, gather.replica_groups) == ("all-gather", "{{0,1}}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("all_gather_dimension", "dimension", "cannot read its async_collective_config"),
        ('dimension": 0', 'dimension": "0"', "cannot read its async_collective_config"),
        ('dimension": 0', 'dimension": 1', "all-gather: "),
        ("all-gather-done", "all-reduce-done", 'only to a call of "all-gather-done"'),
        ("b = f32[4]", "b = f32[5]", 'only to a call of "all-gather-done"'),
    ],
)
def test_a_faulty_pair_is_named(old, new, message):
    with pytest.raises(VerificationError, match=message):
        xla_py.parse_hlo(PAIR.replace(old, new))
