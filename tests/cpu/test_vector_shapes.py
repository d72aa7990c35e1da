"""Masks and shuffles that LLVM 22 compiles wrongly if they are written in the obvious way."""

import re

import numpy as np
import pytest
from cpu_checks import check, module_of

import xla_py
from xla_py.hlo import builder as b

pytestmark = pytest.mark.usefixtures("any_target")


def test_a_narrowing_store_of_one_lane_writes_one_element():
    module = module_of(
        lambda x, y: (x + y.broadcast_to(x.dims, (0,))).astype("u8"), "u32[3000,17]", "u32[3000]"
    )
    x, y = np.full((3000, 17), 0x01020304, np.uint32), np.zeros(3000, np.uint32)
    lowered = check(module, [x, y])
    has_constant_mask = bool(re.search(r"masked\.store.*x i1> <", lowered.llvm()))
    assert not (has_constant_mask and lowered.machine.has_cheap_masks)


def test_a_reduction_of_halves_sees_every_lane():
    minimum = xla_py.compile(module_of(lambda x: x.min(), "f16[96]"))
    for x in 1 - np.eye(96, dtype=np.float16):
        assert minimum(x) == 0


@pytest.mark.parametrize("type", ["s8", "u32"])
def test_strided_accesses_use_only_whole_vectors(type):
    def spread_and_gather(x, y):
        return x.broadcast_to((1001, 3), (0,)), y.max(1)

    text = check(module_of(spread_and_gather, f"{type}[1001]", f"{type}[12,3]")).llvm()
    assert all(int(lanes).bit_count() == 1 for lanes in re.findall(r"<(\d+) x ", text))


def test_the_side_of_a_seam_that_is_not_taken_is_never_loaded_from_outside_its_array():
    module = module_of(lambda x, y: b.concatenate([x, y]).sum(0), "f32[100,64]", "f32[150,64]")
    llvm = check(module).llvm()
    addresses = re.findall(r"masked\.load\S+\(ptr (%\w+)", llvm)
    assert addresses
    assert all(re.search(rf"{at} = select i1 %\w+, ptr %\w+, ptr %in\d", llvm) for at in addresses)


def test_signed_quotients_are_exact_on_both_sides_of_the_short_way():
    near = np.concatenate([2**bits + np.arange(-40, 40) for bits in (22, 23, 24, 25)])
    x = np.concatenate([near, -near]).astype(np.int32)
    y = np.array([1, -1, 3, 7, 4099, 2**23 - 1, 2**23 + 1, 2**24 + 1, 2**31 - 1], np.int32)
    x, y = (np.ascontiguousarray(a) for a in np.broadcast_arrays(x, y[:, None]))
    text = "x = s32[9,640] parameter(0) y = s32[9,640] parameter(1) z = s32[9,640] divide(x, y)"
    check(text, [x, y])
