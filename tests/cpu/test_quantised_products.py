"""A few rows times a quantised matrix, in each way that programs write it."""

import re
from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import check, module_of
from machines import AVX2, AVX512
from quantised_styles import STYLES, K, N, any_bits, integer_product, quantised

from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.hlo import ops


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("rows", [1, 5, 16, 30])
@pytest.mark.parametrize("style", STYLES)
def test_values(style, rows):
    module = quantised(style, rows)
    check(module, any_bits(module))


@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize("rows", [1, 8, 16])
@pytest.mark.parametrize("style", STYLES)
def test_the_matrix_is_dequantised_in_registers(style, rows, machine):
    lowered = cpu.lower(quantised(style, rows), machine)
    products = [f for f in lowered.hlo().split("\n}") if " contract(" in f]
    assert len(products) == 1
    assert " convert(" in products[0] or " gather(" in products[0]
    assert "prefetch(" in lowered.kernels()
    assert "masked.gather" not in lowered.llvm()


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("style", STYLES)
def test_the_matrix_stays_packed_through_a_prompt_and_a_decoding_loop(style, rows):
    product, *shapes = STYLES[style]

    def step(i, x, *weights):
        return i + 1, product(x, *weights)[:, :K].tanh(), *weights

    def generate(prompt, *weights):
        x = product(prompt, *weights)[-rows:, :K].tanh() + product(-prompt, *weights)[:rows, :K]
        return b.while_loop(lambda i, *_: i < 100, step, b.constant(0, "s32"), x, *weights)[1]

    lowered = cpu.lower(module_of(generate, f"f32[8,{K}]", *shapes), AVX512)
    assert lowered.plan.arena_bytes < K * N


@pytest.mark.parametrize("style", ["halves of a group", "eight to a word", "a table of sixteen"])
def test_four_bits_are_looked_up_in_a_register(style):
    assert "permvar" in cpu.lower(quantised(style, 1), AVX512).llvm()


def test_with_fewer_lanes_a_byte_is_widened_before_it_is_split():
    kernels = cpu.lower(quantised("halves of a group", 1), AVX2).kernels()
    assert re.search(r"i32 = lshr", kernels) and not re.search(r"i8 = lshr", kernels)


def shifted(op, x, bits):
    return b.apply(op, x, x.full_like(bits))


def top(x):
    return x.element_type.bits - 4


NIBBLES = {
    "low": lambda w: (w & 15).astype("f32"),
    "high": lambda w: shifted(ops.ShiftRightLogical, w, top(w)).astype("f32") - 7.5,
    "high, masked": lambda w: (shifted(ops.ShiftRightLogical, w, top(w)) & 15).astype("f32"),
    "second": lambda w: (shifted(ops.ShiftRightLogical, w, 2) & 15).astype("f32") + 3,
    "signed high": lambda w: shifted(ops.ShiftRightArithmetic, w, top(w)).astype("f32"),
    "signed low": lambda w: (((w & 15) ^ 8) - 8).astype("f32"),
    "centred as an integer": lambda w: ((w & 15) - 8).astype("f32"),
    "negated": lambda w: (w & 15).astype("f32") * -2 + 1,
}


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("type", ["s8", "u8", "s16"])
@pytest.mark.parametrize("name", NIBBLES)
def test_each_way_to_read_four_bits(name, type):
    module = module_of(lambda x, w: x @ NIBBLES[name](w), f"f32[1,{K}]", f"{type}[{K},{N}]")
    dtype, rng = module.entry.parameters[1].element_type.dtype, np.random.default_rng(0)
    x = rng.integers(-2, 3, (1, K)).astype(np.float32)
    check(module, [x, rng.integers(0, 1 << 16, (K, N)).astype(dtype)])


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("types", [("s8", "s8"), ("u8", "u8"), ("u8", "s8"), ("s8", "u8")])
def test_a_few_integer_rows(types, rows, transposed):
    module = integer_product(types, rows, transposed)
    check(module, any_bits(module))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_few_integer_rows_use_the_byte_instruction_without_copying_the_matrix(transposed):
    machine = replace(AVX512, has_int8_dot=True)
    lowered = cpu.lower(integer_product(("s8", "s8"), 4, transposed), machine)
    assert "vpdpbusd" in lowered.llvm()
    assert lowered.plan.arena_bytes < K * N // 2


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("entries", [3, 16, 29, 64, 65])
@pytest.mark.parametrize("type", ["f32", "s32", "f64"])
def test_gathers_from_a_small_table(type, entries):
    module = module_of(b.take, f"{type}[{entries}]", "s32[1001]")
    rng = np.random.default_rng(0)
    table = rng.permutation(entries).astype(module.entry.parameters[0].element_type.dtype)
    check(module, [table, rng.integers(-3, entries + 3, 1001, np.int32)])


@pytest.mark.parametrize("machine", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize(
    "style", ["groups with zero points", "halves of a group", "eight to a word"]
)
def test_a_groups_scale_multiplies_its_sum_and_not_each_weight(style, machine):
    assert " fmul " not in cpu.lower(quantised(style, 1), machine).llvm()


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("style", ["groups with zero points", "halves of a group"])
def test_scales_and_zero_points_are_prefetched_like_the_matrix(style, rows):
    module = quantised(style, rows)
    prefetched = set(re.findall(r"prefetch\((in\d)", cpu.lower(module, AVX512).kernels()))
    assert len(prefetched) == len(module.entry.parameters) - 1


def test_rows_of_nibbles_scale_once_a_word_and_prefetch_each_line_once():
    lowered = cpu.lower(quantised("halves of a group, outputs first", 1), AVX512)
    assert " fmul " not in lowered.llvm()
    # A step takes 16 bytes from each of 8 rows, and their 8 scales.
    weights, scales = (lowered.kernels().count(f"prefetch(in{i}") for i in (0, 1))
    assert weights == 2 * scales > 0


@pytest.mark.parametrize("style", ["halves of a group", "signed neighbours", "a table of sixteen"])
def test_one_row_loads_its_bytes_as_words(style):
    assert re.search(r"i32 = in\d\[", cpu.lower(quantised(style, 1), AVX512).kernels())


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("start", [0, 1, 4])
@pytest.mark.parametrize("columns", [1024, 1090, 1101])
def test_nibbles_with_zero_points_at_any_place_in_a_word(columns, start):
    def product(x, w, scale, zero):
        w = w[:, :, start : start + 1020]
        nibbles = b.concatenate([w & 15, w >> 4], 1).astype("f32")
        return x @ ((nibbles - zero.astype("f32")) * scale).reshape(K, -1)

    shapes = f"u8[{K // 32},16,{columns}]", f"f32[{K // 32},1,1020]", f"u8[{K // 32},1,1020]"
    module = module_of(product, f"f32[1,{K}]", *shapes)
    check(module, any_bits(module))
