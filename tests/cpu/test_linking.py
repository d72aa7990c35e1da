"""The linker, on each kind of reference that generated code has."""

import shutil
import subprocess
from pathlib import Path

import pytest

from xla_py.backends.cpu.emission import to_object
from xla_py.backends.cpu.target import Target, host_architecture
from xla_py.runtime.loading.linking import Image

HALF = """
@padding = constant [9000 x i8] zeroinitializer
define double @half(double %x) {
  %y = fmul double %x, 5.0e-1
  ret double %y
}
define double @third(double %x) {
  %y = fdiv double %x, 3.0
  ret double %y
}"""

ENTRY = """
@table = private constant [5 x i16] [i16 3, i16 6, i16 9, i16 12, i16 15]
declare double @half(double)
declare double @third(double)
declare i32 @twice(i32)
define double @entry(i32 %i) nounwind {
  %at = getelementptr i16, ptr @table, i32 %i
  %short = load i16, ptr %at
  %word = sext i16 %short to i32
  %doubled = call i32 @twice(i32 %word)
  %single = sitofp i32 %doubled to float
  %one = insertelement <4 x float> zeroinitializer, float %single, i32 %i
  %four = fadd <4 x float> %one, <float 1.5, float 2.5, float 3.5, float 4.5>
  %picked = extractelement <4 x float> %four, i32 %i
  %x = fpext float %picked to double
  %is_odd = trunc i32 %i to i1
  %function = select i1 %is_odd, ptr @half, ptr @third
  %y = call double %function(double %x)
  %z = fadd double %y, 1000.123
  %result = tail call double @half(double %z)
  ret double %result
}"""


@pytest.mark.parametrize(("architecture", "cpu"), [("x86_64", "x86-64"), ("aarch64", "generic")])
def test_constants_calls_imports_and_addresses_of_functions(architecture, cpu, tmp_path):
    compiler, launcher = ["cc"], []
    if architecture != host_architecture():
        compiler, launcher = [f"{architecture}-linux-gnu-gcc", "-static"], [f"qemu-{architecture}"]
        if not (shutil.which(compiler[0]) and shutil.which(launcher[0])):
            pytest.skip(f"needs {compiler[0]} and {launcher[0]}")
    target = Target.named(cpu, architecture)
    texts = (f'target triple = "{target.triple}"{text}' for text in (HALF, ENTRY))
    image = Image([to_object(text, target) for text in texts], architecture)
    numbers = {
        "BASE": 0x12_3456_7000,
        "SIZE": len(image),
        "ENTRY": image.offsets["entry"],
        "IMPORT": 0x7654_3210_ABCD,
    }
    flags = [f"-D{name}={number}L" for name, number in numbers.items()]
    host = Path(__file__).with_name("image_host.c")
    subprocess.run([*compiler, *flags, host, "-o", tmp_path / "host"], check=True)
    contents = image.linked_at(numbers["BASE"], {"twice": numbers["IMPORT"]}.get)
    done = subprocess.run(
        [*launcher, tmp_path / "host"], input=contents, capture_output=True, check=True
    )
    expected = [((7 * i + 7.5) / (3 - i % 2) + 1000.123) / 2 for i in range(4)]
    assert list(map(float, done.stdout.split())) == pytest.approx(expected, rel=1e-5)
