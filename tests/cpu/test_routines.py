"""Register tiles and transforms that take their sizes as numbers, and are shared."""

import re
from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import check, module_of
from machines import AVX2, AVX512
from quantised_styles import STYLES, any_bits, quantised

import xla_py
from xla_py.backends import cpu
from xla_py.backends.cpu import kernel_cache
from xla_py.hlo import builder as b


def routines_in(lowered):
    return re.findall(r"^kernel (routine\.\S+)\(", lowered.kernels(), re.MULTILINE)


def product(rows, depth, columns):
    return module_of(b.dot, f"f32[{rows},{depth}]", f"f32[{depth},{columns}]")


def convolution(side, ins, outs):
    return xla_py.parse_hlo(f"""
        x = f32[2,{side},{side},{ins}] parameter(0)
        w = f32[3,3,{ins},{outs}] parameter(1)
        y = convolution(x, w), window={{size=3x3 pad=1_1x1_1}}, dim_labels=b01f_01io->b01f""")


@pytest.mark.parametrize("machine", [AVX512, AVX2], ids=["avx512", "avx2"])
def test_products_of_other_sizes_call_the_same_routine(machine):
    first, second = (cpu.lower(product(*x), machine) for x in ((1536, 160, 512), (768, 200, 512)))
    assert set() < set(routines_in(second)) <= set(routines_in(first))
    assert "code: calls of routines" in first.decisions()


def test_convolutions_of_other_sizes_call_the_same_transforms():
    first, second = (
        {name for name in routines_in(cpu.lower(convolution(*x), AVX512)) if "transform" in name}
        for x in ((32, 64, 64), (24, 128, 192))
    )
    assert len(first) == 3 and first == second


def test_a_tile_with_little_to_do_is_not_worth_a_call():
    assert not routines_in(cpu.lower(product(12, 8, 64), AVX512))


@pytest.mark.parametrize("element", ["f32", "f64", "bf16", "s32", "s8"])
@pytest.mark.parametrize(
    ("lhs", "rhs", "summed"),
    [
        ("67,130", "130,77", (1, 0)),
        ("130,67", "130,1", (0, 0)),
        ("130,96", "130,33", (0, 0)),
        ("5,13,3", "3,70", (2, 0)),
        ("50,1200", "1100,1200", (1, 1)),
        ("50,1100", "1100,1200", (1, 0)),
    ],
)
def test_a_routine_gives_the_bits_of_the_code_that_it_replaces(
    any_target, element, lhs, rhs, summed
):
    module = xla_py.parse_hlo(f"""
        x = {element}[{lhs}] parameter(0)
        y = {element}[{rhs}] parameter(1)
        z = dot(x, y), lhs_contracting_dims={{{summed[0]}}},
            rhs_contracting_dims={{{summed[1]}}}""")
    rng = np.random.default_rng(0)
    arguments = [
        rng.normal(0, 9, p.dims).astype(p.element_type.dtype) for p in module.entry.parameters
    ]
    always, never = (
        xla_py.compile(module, machine=replace(cpu.current_cpu(), min_routine_work=work))(
            *arguments
        )
        for work in (0, 1 << 60)
    )
    assert always.tobytes() == never.tobytes()


def test_routines_are_kept_and_a_kernel_whose_routine_is_lost_is_a_miss(monkeypatch):
    def compiled(*sizes):
        kernels = kernel_cache.KernelCache(None, "")
        cpu.lower(product(*sizes), machine).artifact(kernels)
        return kernels

    monkeypatch.setattr(kernel_cache, "_memory", memory := kernel_cache._Memory())
    machine = replace(AVX512, piece_characters=(1, 1))  # An object for each function.
    compiled(1536, 160, 512)
    kernels = compiled(768, 200, 512)
    (routine,) = (name for name in kernels.found if name.startswith("routine."))
    assert any("contract" in name for name in compiled(768, 200, 512).found)

    del memory._entries[kernels._hashed(routine)]
    assert not any("contract" in name for name in compiled(768, 200, 512).found)


def test_a_product_runs_on_routines_that_another_module_compiled(monkeypatch, tmp_path):
    monkeypatch.setenv("XLA_PY_CACHE", "1")
    monkeypatch.setenv("XLA_PY_CACHE_DIR", str(tmp_path))
    for sizes in ((1536, 160, 512), (768, 200, 512), (1540, 160, 512)):
        x, y = (np.ones(p.dims, np.float32) for p in product(*sizes).entry.parameters)
        np.testing.assert_array_equal(xla_py.compile(product(*sizes))(x, y), x @ y)


@pytest.mark.parametrize("element", ["f32", "bf16", "s8"])
@pytest.mark.parametrize("padding", ["1_1x1_1", "2_0x3_1", "1_1_1x1_2", "-1_2x1_1"])
@pytest.mark.parametrize("features", [32, 40])
def test_an_image_is_padded_behind_a_branch(any_target, element, padding, features):
    lowered = check(f"""
        x = {element}[2,20,22,{features}] parameter(0)
        y = {element}[2,20,22,{features}] parameter(1)
        s = add(x, y)
        both = concatenate(s, x), dimensions={{3}}
        seven = {element}[] constant(7)
        padded = pad(both, seven), padding=0_0x{padding}x0_0""")
    assert re.search(r"^ +if v\d+ - 1 >= 0:", lowered.kernels(), re.MULTILINE)


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("style", STYLES)
def test_a_routine_dequantises_every_part_of_a_word(any_target, style, rows):
    machine = replace(cpu.current_cpu(), min_routine_work=0, min_banded_bytes=1 << 60)
    module = quantised(style, rows)
    check(module, any_bits(module), machine=machine)


@pytest.mark.parametrize("difference", ["a, b", "b, a"])
@pytest.mark.parametrize(
    ("first", "second"),
    [("[1:601],[0:77]", "[0:600],[0:77]"), ("[0:600],[100:177]", "[0:600],[0:77]")],
)
def test_a_masked_tail_reads_one_array_at_two_places(any_target, difference, first, second):
    text = f"""
        x = f32[4,600] parameter(0)
        y = f32[601,177] parameter(1)
        a = slice(y), slice={{{first}}}
        b = slice(y), slice={{{second}}}
        w = subtract({difference})
        z = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"""
    machine = replace(cpu.current_cpu(), min_routine_work=0, min_banded_bytes=1 << 60)
    assert routines_in(check(text, machine=machine))


def test_routines_of_one_name_have_one_text():
    machine, texts = replace(AVX512, min_routine_work=0, min_banded_bytes=1 << 60), {}
    modules = [product(m, k, n) for m in (1, 7, 30) for k in (3, 50) for n in (17, 70, 128)]
    modules += (quantised(style, rows) for style in STYLES for rows in (1, 7))
    modules += (convolution(side, 64, outs) for side in (14, 24) for outs in (64, 80))
    definitions = 0
    for module in modules:
        llvm = cpu.lower(module, machine).llvm()
        for name, text in re.findall(
            r'^define hidden void @"(routine\S+)"(.*?^})', llvm, re.M | re.S
        ):
            assert texts.setdefault(name, text) == text
            definitions += 1
    assert definitions > len(texts) > 20
