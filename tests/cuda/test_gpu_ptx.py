"""What the simulator cannot see: the PTX itself."""

import re

import pytest
import sim_programs as programs
from click.testing import CliRunner
from sim_checks import lowered, needs_ptxas

import xla_py
from xla_py.backends import cuda
from xla_py.backends.cuda.simulator.registers import registers_of
from xla_py.cli.opt import opt

MODULES = {
    "loop": programs.elementwise((512, 1024), "bf16"),
    "softmax": programs.softmax(1024, 1024),
    "columns": programs.reduce((4096, 4096), (0,), "f64"),
    "any": programs.reduce((64, 4096), (1,), "pred", "or"),
    "transpose": programs.transpose(4, 500, 700, "u8"),
    "product": programs.dot(1000, 300, 1000, "f64"),
    "matvec": programs.dot(4096, 4096, 1),
    "scan": programs.cumsum((64, 500), 1, "s64"),
    "scatter": programs.scatter("f16", "add"),
    "remainder": programs.remainder(4096, "f32"),
}


@needs_ptxas
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", MODULES)
def test_it_assembles_without_spills(name, arch):
    ptx = lowered(MODULES[name]).assembly()
    assert ".extern" not in ptx
    assert {kernel.spilled_bytes for kernel in registers_of(ptx, arch).values()} == {0}


def test_loops_move_sixteen_bytes_at_a_time():
    ptx = lowered(programs.elementwise((512, 1024))).assembly()
    accesses = set(re.findall(r"(?:ld|st)\.global\S*", ptx))
    assert accesses == {"ld.global.nc.v4.b32", "st.global.v4.b32"}


def test_an_array_that_is_overwritten_avoids_the_read_only_cache():
    ptx = lowered(programs.elementwise((512, 1024)), donate=(0,)).assembly()
    assert ptx.count("ld.global.v4") == ptx.count("ld.global.nc.v4") == 1


def test_products_and_sums_round_separately():
    """ptxas may fuse them too, unless they name their rounding."""
    ptx = lowered(programs.elementwise((8,))).assembly()
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx
    assert "fma" not in ptx and ".ftz" not in ptx


def test_scatter_adds_in_hardware_but_for_what_that_would_flush():
    ptx = lowered(programs.scatter()).assembly()
    assert re.search(r"atom\S*\.add\.f32", ptx) and re.search(r"atom\S*\.cas\.b32", ptx)


def test_large_arrays_are_indexed_in_64_bits():
    assert "mul i64" in lowered(programs.elementwise((1 << 20, 1 << 13), "s8")).llvm()
    assert "mul i64" not in lowered(programs.elementwise((1 << 10, 1 << 13), "s8")).llvm()


def test_architectures():
    artifact = cuda.compile_module(programs.elementwise((8,)), arch="sm_120")
    assert artifact.arch == "sm_90" and ".target sm_90" in artifact.ptx
    with pytest.raises(xla_py.XlaError, match="sm_70 or later"):
        cuda.compile_module(programs.elementwise((8,)), arch="sm_52")


def test_kernels_print():
    assert "barrier" in lowered(MODULES["softmax"]).kernels()
    assert "atomically" in lowered(MODULES["scatter"]).kernels()


@pytest.mark.parametrize(
    ("stage", "text"), [("kernel", "threads:"), ("llvm", "ptx_kernel"), ("ptx", ".entry")]
)
def test_the_command_line_shows_each_stage(stage, text):
    arguments = ["-", "--backend", "cuda", "--emit", stage]
    assert text in CliRunner().invoke(opt, arguments, input=str(MODULES["loop"])).output


def test_bytes_are_selected_one_by_one():
    """NVPTX aborts the process on some selects between packed bytes."""
    module = xla_py.parse_hlo(
        "p = pred[4096] parameter(0) x = u8[4096] parameter(1) y = u8[4096] parameter(2)"
        " ROOT z = u8[4096] select(p, x, y)"
    )
    text = lowered(module).llvm()
    assert "x i8>" in text and not re.search(r"select <\d+ x i1> \S+ <\d+ x i8>", text)
