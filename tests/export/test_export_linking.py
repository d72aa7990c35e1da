"""Exported libraries as a C programmer meets them: files, symbols and build systems."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from export_checks import STRICT, Program, needs, shell

import xla_py
from xla_py.cli import main

pytestmark = needs("cc")

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "c_inference"
NEGATE = "x = f32[2] parameter(0)\ny = f32[2] negate(x)"
SUMS = """
x = f32[256,256] parameter(0)
y = f32[256,256] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
z = f32[256,256] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""
SORTER = """
less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = pred[] compare(a, b), direction=LT }
ENTRY main { x = f32[1000] parameter(0)  y = f32[1000] sort(x), dimensions={0}, to_apply=less }"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two models in one folder, which was moved after the export."""
    root = tmp_path_factory.mktemp("models")
    xla_py.export(SUMS, root / "old", name="sums")
    xla_py.export(SORTER, root / "old", name="sorter")
    return (root / "old").rename(root / "new")


@pytest.mark.parametrize(
    "compiler",
    [
        ["cc", "-std=c11"],
        ["cc", "-std=c11", "-static"],
        pytest.param(["c++", "-x", "c++"], marks=needs("c++")),
    ],
    ids=" ".join,
)
def test_two_static_libraries_in_one_program(models, tmp_path, compiler):
    archives = ["-x", "none", models / "libsums.a", models / "libsorter.a", "-lm", "-pthread"]
    shell(*compiler, *STRICT, "-I", models, HERE / "two_models.c", *archives, "-o", tmp_path / "p")
    shell(tmp_path / "p")


@needs("pkg-config")
def test_two_shared_libraries_through_pkg_config(models, tmp_path):
    environment = os.environ | {"PKG_CONFIG_PATH": str(models), "LD_LIBRARY_PATH": str(models)}
    flags = shell("pkg-config", "--cflags", "--libs", "sums", "sorter", env=environment).split()
    shell("cc", HERE / "two_models.c", *flags, "-o", tmp_path / "p")
    shell(tmp_path / "p", env=environment)


@pytest.mark.parametrize(("name", "threads"), [("sums", "3"), ("sorter", "1")])
def test_dlclose_gives_everything_back(models, tmp_path, name, threads):
    shell("cc", HERE / "unloading.c", "-ldl", "-o", tmp_path / "p")
    keeps_nothing = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"
    environment = os.environ | {"GLIBC_TUNABLES": keeps_nothing}
    report = shell(tmp_path / "p", models / f"lib{name}.so", f"{name}_call", env=environment)
    assert report.split() == [threads, "0", "0"]


def test_a_library_needs_only_libc_and_defines_only_its_own_names(models):
    needed = re.findall(r"NEEDED.*\[(\w+)", shell("readelf", "-d", models / "libsorter.so"))
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}
    for table, file in (("-g", "libsorter.a"), ("-D", "libsorter.so")):
        symbols = re.findall(r"^\w+ \w (\S+)", shell("nm", table, models / file), re.M)
        assert symbols == ["sorter_call", "sorter_error", "sorter_scratch_bytes"]


@needs("make", "cmake")
def test_the_example_builds_with_make_and_with_cmake(tmp_path):
    all_right = "60 of 60 points"
    assert all_right in shell(
        "make", "-C", EXAMPLE, f"BUILD={tmp_path}", f"PYTHON={sys.executable}"
    )
    shell("cmake", "-S", EXAMPLE, "-B", tmp_path / "cmake", f"-DCMAKE_PREFIX_PATH={tmp_path}")
    shell("cmake", "--build", tmp_path / "cmake")
    assert all_right in shell(tmp_path / "cmake" / "classify")


def test_the_command_lists_its_files_and_what_to_link(tmp_path):
    folder = tmp_path / "build" / "my-model"
    result = CliRunner().invoke(main, ["export", "-", "-o", str(folder)], input=NEGATE)
    files = ["libmy_model.a", "libmy_model.so", "my_model.h", "my_model.pc", "my_modelConfig.cmake"]
    assert sorted(os.listdir(folder)) == files
    advice = "Link with -lmy_model -lm -pthread"
    assert result.output.splitlines() == [*(str(folder / file) for file in files), advice]


def test_the_folder_has_all_that_a_custom_target_includes(tmp_path):
    text = 'x = f32[2] parameter(0)\ny = f32[2] custom-call(x), custom_call_target="exported_swap"'
    for _ in range(2):  # Into a new folder, and then over it.
        exported = xla_py.export(text, tmp_path / "swap")
    assert exported.folder / "xla_py/custom_call.h" in exported.files
    (source := tmp_path / "main.c").write_text("""
        #include "swap.h"
        #include "xla_py/custom_call.h"
        static void exported_swap(float* y, const float** x) { y[0] = x[0][1], y[1] = x[0][0]; }
        XLA_CPU_REGISTER_CUSTOM_CALL_TARGET(exported_swap);
        int main(void) {
          float x[SWAP_ARG0_DIM0] = {1, 2}, y[SWAP_RESULT0_DIM0];
          return swap_run(x, y, NULL) || y[0] != 2;
        }""")
    archive = [exported.folder / "libswap.a", *exported.libraries]
    shell("cc", "-I", exported.folder, source, *archive, "-o", tmp_path / "p")
    shell(tmp_path / "p")


def test_a_target_gets_narrow_elements_packed(tmp_path):
    (source := tmp_path / "swap.c").write_text("""
        #include "xla_py/custom_call.h"
        static void swap_bytes(char* y, const char** x) { y[0] = x[0][1], y[1] = x[0][0]; }
        XLA_CPU_REGISTER_CUSTOM_CALL_TARGET(swap_bytes);""")
    text = 'x = s4[4] parameter(0)\ny = s4[4] custom-call(x), custom_call_target="swap_bytes"'
    (y,) = Program(text, tmp_path, link=[source])(np.array([1, -2, 3, 4]).astype("int4"))
    assert y.tolist() == [3, 4, 1, -2]


def test_any_names_make_a_valid_header(tmp_path):
    module = xla_py.parse_hlo(
        "a = f32[2,3]{0,1} parameter(0)\nb = (bf16[], token[]) parameter(1)\nc = s8[] parameter(2)"
    )
    module.name = "*/ #error é\n/* ??/"
    for node, name in zip(module.entry.parameters, ["int", "*/ b\\", "..."], strict=True):
        node.name = name
    header = xla_py.export(module, tmp_path / "m1").folder / "m1.h"
    shell("cc", "-std=c99", *STRICT, "-fsyntax-only", header)
    text = header.read_text()
    assert "parameter 0 (int): f32[2,3]; minor to major (0, 1), strides [1, 2]" in text
    assert "const uint16_t* arg1_b,\n    const int8_t* arg3," in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "a;b"}, "not a C identifier"),
        ({"name": "m"}, "system library"),
        ({"name": "math"}, "system library or header"),
        ({"cpu": "pentium9"}, "'pentium9' is not a CPU"),
        ({"arch": "vax"}, "no architecture 'vax'"),
        ({"cc": "no-such-cc"}, "cannot run no-such-cc"),
        ({"cc": "cc -Wl,--no-such-option"}, "no-such-option"),
        ({"args": [1.0]}, "only for one"),
    ],
)
def test_a_failed_export_changes_nothing(tmp_path, options, message):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "old.h").write_text("kept")
    for folder in ("old", "new"):
        with pytest.raises(xla_py.XlaError, match=message):
            xla_py.export(NEGATE, tmp_path / folder, **options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["old", "old.h"]
    assert (tmp_path / "old" / "old.h").read_text() == "kept"
