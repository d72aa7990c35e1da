"""Dots and convolutions, at sizes that reach each way of running them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import check, module_of, most_blocks
from machines import AVX2, AVX512

from xla_py.backends import cpu
from xla_py.hlo import builder as b

pytestmark = pytest.mark.usefixtures("any_target")

DOTS = {
    "panel by panel": ("[61,300]", "[300,515]", (1, 0), ((), ())),
    "row by row": ("[701,33]", "[33,200]", (1, 0), ((), ())),
    "split sum": ("[13,5003]", "[5003,70]", (1, 0), ((), ())),
    "many rows, split sum": ("[1030,2048]", "[2048,32]", (1, 0), ((), ())),
    "prefetched panels": ("[801,800]", "[800,700]", (1, 0), ((), ())),
    "prefetched strips": ("[9,700]", "[700,1030]", (1, 0), ((), ())),
    "padded strips": ("[70,333]", "[70,90]", (0, 0), ((), ())),
    "both transposed": ("[90,45]", "[77,90]", (0, 1), ((), ())),
    "rows with rows": ("[3,1000]", "[37,1000]", (1, 1), ((), ())),
    "matrix by vector": ("[333,129]", "[129]", (1, 0), ((), ())),
    "vector by matrix": ("[333]", "[333,700]", (0, 0), ((), ())),
    "shallow and wide": ("[4,7]", "[7,35714]", (1, 0), ((), ())),
    "long vectors": ("[100003]", "[100003]", (0, 0), ((), ())),
    "outer product": ("[19]", "[23]", ((), ()), ((), ())),
    "lanes on the batch": ("[3,5,301]", "[5,2,301]", (1, 0), (2, 2)),
    "small batches": ("[301,3,5]", "[301,5,2]", (2, 1), (0, 0)),
    "batch in the middle": ("[40,3,24]", "[50,3,24]", (2, 2), (1, 1)),
    "two sums": ("[6,20,7]", "[7,5,6,9]", ((0, 2), (2, 0)), ((), ())),
}


PATHS = {
    "panel by panel": ("right operand packed", "loop_order", "upcoming=", "prefetch("),
    "row by row": ("right operand read in place",),
    "split sum": ("5003 terms split",),
    "many rows, split sum": ("2048 terms split", "f32[1030,2,32]"),
    "prefetched panels": ("right operand packed", "prefetch("),
    "prefetched strips": ("right operand read in place", "prefetch("),
    "padded strips": ("packed in strips of 48",),
    "both transposed": ("left operand read in place",),
    "rows with rows": ("lanes along the sum",),
    "matrix by vector": ("lanes along the sum",),
    "vector by matrix": ("right operand read in place", "333 terms split"),
    "shallow and wide": ("right operand read in place", "loop_order={1,0}"),
    "long vectors": ("lanes along the sum", "100003 terms split"),
    "lanes on the batch": ("lanes along batch0",),
}


@pytest.mark.parametrize("name", PATHS)
def test_a_dot_takes_the_path_that_it_is_named_for(name, any_target):
    lowered = cpu.lower(dot(name), from_memory(AVX2 if any_target == "haswell" else AVX512))
    taken = re.sub(r", rather than .*", "", lowered.decisions()) + lowered.hlo() + lowered.kernels()
    assert [sign for sign in PATHS[name] if sign not in taken] == []


def from_memory(machine):
    """One whose caches do not keep these operands."""
    return replace(machine, l3_bytes=1 << 20)


def dot(name):
    lhs, rhs, contracting, batch = DOTS[name]
    return module_of(lambda x, y: b.dot(x, y, contracting, batch), f"f32{lhs}", f"f32{rhs}")


@pytest.mark.parametrize("name", DOTS)
def test_dot(name):
    check(dot(name))


def test_a_wide_matrix_is_taken_in_bands_only_if_it_comes_from_memory():
    name = "prefetched strips"
    banded = check(dot(name), machine=from_memory(cpu.current_cpu()))
    assert "out0[" in re.findall(r"= (\w+\[)", banded.kernels())  # Totals wait in the result.
    assert "out0[" not in re.findall(r"= (\w+\[)", cpu.lower(dot(name), AVX512).kernels())


@pytest.mark.parametrize(
    ("operands", "result"),
    [("f64", "f64"), ("bf16", "f32"), ("f16", "f16"), ("s8", "s32"), ("u8", "u8"), ("c64", "c64")],
)
@pytest.mark.parametrize("depth", [64, 75])
def test_dot_types(operands, result, depth):
    shapes = f"{operands}[50,{depth}]", f"{operands}[{depth},130]"
    check(module_of(lambda x, y: b.dot(x, y, element_type=result), *shapes))


@pytest.mark.parametrize("types", ["s8 s8", "u8 u8", "u8 s8", "s8 u8", "u4 s4", "s8 u4"])
@pytest.mark.parametrize(
    ("lhs", "rhs", "contracting", "batch"),
    [("[50,75]", "[75,130]", (1, 0), ((), ())), ("[3,22,20]", "[13,3,22]", (1, 2), (0, 1))],
)
def test_bytes_four_to_a_word(types, lhs, rhs, contracting, batch):
    left, right = types.split()
    module = module_of(
        lambda x, y: b.dot(x, y, contracting, batch, element_type="s32"), left + lhs, right + rhs
    )
    lowered = cpu.lower(module.clone(), cpu.cpu_named("icelake-server", "x86_64"))
    assert "product in quads" in lowered.decisions() and "vpdpbusd" in lowered.assembly()
    rng = np.random.default_rng(0)
    extremes = [-128, -127, -8, -1, 0, 7, 15, 127, 255]
    parameters = module.entry.parameters
    check(module, [rng.choice(extremes, p.dims).astype(p.element_type.dtype) for p in parameters])


def test_a_long_dot_rounds_far_less_than_a_running_total():
    x = np.full(4_000_000, 0.1, np.float32)
    check(module_of(b.dot, *["f32[4000000]"] * 2), [x, x], tolerance=1e-5)


CONVOLUTIONS = {
    "same": ("[2,13,11,5]", "[3,3,5,20]", {"padding": "SAME"}),
    "strided, dilated": ("[1,20,21,3]", "[3,2,3,8]", {"strides": 2, "rhs_dilation": 2}),
    "transposed": ("[2,6,7,4]", "[3,3,4,6]", {"lhs_dilation": 2, "padding": [(2, 1), (-1, 2)]}),
    "upsampling": (
        "[2,15,16,24]",
        "[3,4,24,20]",
        {"lhs_dilation": (2, 3), "padding": [(2, 1), (-1, 3)]},
    ),
    "holes without taps": ("[4,20,20,32]", "[1,2,32,32]", {"lhs_dilation": 3}),
    "depthwise": ("[2,9,9,40]", "[3,3,1,40]", {"feature_group_count": 40, "padding": "SAME"}),
    "grouped": ("[2,9,9,12]", "[2,2,4,18]", {"feature_group_count": 3}),
    "batch groups": ("[4,5,5,3]", "[2,2,3,6]", {"batch_group_count": 2}),
    "channels first": ("[2,6,18,19]", "[10,6,3,3]", {"dim_labels": "bf01_oi01->bf01"}),
    "weight gradient": ("[9,18,18,7]", "[9,16,16,20]", {"dim_labels": "f01b_i01o->01bf"}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    lhs, rhs, options = CONVOLUTIONS[name]
    check(module_of(lambda x, y: b.convolution(x, y, **options), f"f32{lhs}", f"f32{rhs}"))


@pytest.mark.parametrize(("operands", "result"), [("bf16", "f32"), ("s8", "s32")])
@pytest.mark.parametrize(
    ("lhs", "rhs", "labels"),
    [
        ("[2,9,8,11]", "[3,2,11,20]", "b01f_01io->b01f"),
        ("[2,10,9,8]", "[13,10,2,2]", "bf01_oi01->bf01"),
    ],
)
def test_convolution_in_pairs(operands, result, lhs, rhs, labels):
    def convolve(x, y):
        return b.convolution(x - 2, y, padding="SAME", dim_labels=labels, element_type=result)

    module = module_of(convolve, operands + lhs, operands + rhs)
    zen = cpu.cpu_named("znver4", "x86_64")
    assert "product in pairs" in cpu.lower(module.clone(), zen).decisions()
    check(module)


def test_sixteen_transposed_rows_times_a_wide_matrix():
    check("""
        x = f32[256,128] parameter(0)
        rows = f32[256,16] slice(x), slice={[0:256], [0:16]}
        w = f32[256,1024] parameter(1)
        y = f32[16,1024] dot(rows, w), lhs_contracting_dims={0}, rhs_contracting_dims={0}""")


@pytest.mark.parametrize("channels", [4 * 311, 1249])
def test_an_awkward_number_of_channels_is_not_summed_in_crumbs(channels):
    module = f"""x = f32[1,10,{channels}] parameter(0) k = f32[5,{channels},50] parameter(1)
    ROOT y = f32[1,10,50] convolution(x, k), window={{size=5 pad=2_2}}, dim_labels=b0f_0io->b0f"""
    (length,) = re.findall(r"split into pieces of (\d+)", check(module).decisions())
    assert int(length) >= 64


def test_a_dot_of_flattened_arrays_is_split_between_their_rows():
    def program(x, y, z):
        differences = x - y
        return b.dot(differences.reshape(-1), z.reshape(-1), (0, 0))

    lowered = check(module_of(program, "f32[481,1]", "f32[1,300]", "f32[481,300]"))
    assert "// 300" not in lowered.kernels() and "terms split" in lowered.decisions()


def test_rows_share_a_matrix_that_is_computed_from_no_array():
    def weighted(x):
        rows, columns = (b.iota("f32[30,96]", d) for d in range(2))
        return x @ abs(rows - columns)

    decisions = check(module_of(weighted, "f32[8,30]")).decisions()
    assert "abs: fused" in decisions and "tile: 8 rows" in decisions


@pytest.mark.parametrize(("rows", "cores", "blocks"), [(1, 2, 4), (8, 2, 4), (8, 32, 28)])
def test_each_block_of_a_banded_product_is_a_whole_piece_of_a_strip(rows, cores, blocks):
    module = module_of(lambda x, w: x @ w.astype("f32"), f"f32[{rows},896]", "s8[896,896]")
    assert most_blocks(cpu.lower(module, replace(AVX512, cores=cores))) == blocks


@pytest.mark.parametrize("type", ["f32", "s8"])
@pytest.mark.parametrize(("width", "products"), [(8192, 1), (8193, 2), (5027, 2)])
def test_a_vocabulary_is_taken_in_strips_whose_totals_stay_in_the_cache(type, width, products):
    module = module_of(lambda x, w: x @ w.astype("f32"), "f32[16,128]", f"{type}[128,{width}]")
    machine = replace(from_memory(cpu.current_cpu()), band_total_bytes=1 << 15)
    shapes = re.findall(r"\[([\d,]+)\]\S* contract\(", check(module, machine=machine).hlo())
    assert len(shapes) == products
    assert all(int(shape.split(",")[-1]) <= 1024 for shape in shapes)


def test_a_loop_packs_its_unchanging_matrix_for_a_dozen_rows():
    def steps(x, w):
        return b.while_loop(lambda x: x.sum() < 9, lambda x: x @ w, x)

    for rows, action in ((4, "read in place"), (12, "packed")):
        module = module_of(steps, f"f32[{rows},1024]", "f32[1024,1024]")
        taken = re.sub(r", rather than .*", "", cpu.lower(module, from_memory(AVX512)).decisions())
        assert f"right operand {action}" in taken


def test_cores_share_the_columns_of_a_matrix_that_few_rows_read_in_place():
    module = module_of(lambda x, w: x @ w, "f32[24,384]", "f32[384,1536]")
    assert most_blocks(check(module, machine=replace(cpu.current_cpu(), cores=16))) >= 16


@pytest.mark.parametrize("labels", ["b01f_01io->b01f", "bf01_oi01->bf01", "f01b_i01o->01bf"])
@pytest.mark.parametrize(
    "window",
    [
        "size=4x4 pad=3_3x3_3 lhs_dilate=4x4 rhs_reversal=1x1",
        "size=4x4 pad=2_2x2_2 lhs_dilate=2x2",
        "size=6x3 pad=-2_7x1_-1 lhs_dilate=3x3 rhs_reversal=0x1",
        "size=8x3 pad=9_0x1_1 lhs_dilate=8x2",
        "size=16x2 pad=-17_-3x0_5 lhs_dilate=16x1",
    ],
)
def test_a_transposed_convolution_multiplies_no_holes(labels, window):
    images, kernel, _ = re.split("_|->", labels)
    sides = re.search(r"size=(\d+)x(\d+)", window).groups()
    image_sizes = {"b": 2, "0": 9, "1": 11, "f": 24}
    kernel_sizes = {"0": sides[0], "1": sides[1], "i": 24, "o": 19}
    lowered = check(f"""
        x = f32[{",".join(str(image_sizes[d]) for d in images)}] parameter(0)
        k = f32[{",".join(str(kernel_sizes[d]) for d in kernel)}] parameter(1)
        y = convolution(x, k), window={{{window}}}, dim_labels={labels}""")
    pads = (n for c in lowered.module.computations for n in c.instructions if n.opcode == "pad")
    assert not any(p.interior for pad in pads for p in pad.padding)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_convolution_of_turned_sequences_gathers_nothing(scaled):
    lowered = check(f"""
        x = f32[2,1024,512] parameter(0)
        turned = f32[2,512,1024] transpose(x), dimensions={{0,2,1}}
        squares = f32[2,512,1024] multiply(turned, turned)
        k = f32[512,1,4] parameter(1)
        y = f32[2,512,1024] convolution({"squares" if scaled else "turned"}, k),
            window={{size=4 pad=3_0}}, dim_labels=bf0_oi0->bf0, feature_group_count=512
        back = f32[2,1024,512] transpose(y), dimensions={{0,2,1}}""")
    assert "gather" not in lowered.llvm()


def test_a_band_prefetches_an_operand_that_each_row_has_for_itself():
    small = {"fork_ns": 5, "block_ns": 0.01, "l1_bytes": 256, "max_nest_size": 6, "tile_rows": 1}
    text = """
        x = u8[33,4,32] parameter(0)
        w = u8[1,2,64] parameter(1)
        y = s32[5,33,64] convolution(x, w), window={size=2 stride=2 pad=2_1 lhs_dilate=2},
            dim_labels=b0f_i0o->0bf, feature_group_count=32"""
    check(text, machine=replace(cpu.current_cpu(), min_banded_bytes=1, **small))
