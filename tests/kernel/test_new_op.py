"""Holds the claim in docs/architecture.md: an elementwise op is its class and its math function."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import xla_py

CLASS = """
class Cube(MathFunction, opcode="cube", accepts=Kind.FLOAT, numpy=lambda x: x**3): ...
"""
FUNCTION = """
from xla_py.hlo import ops
from xla_py.kernel.op_tables import FLOAT

@FLOAT.computes(ops.Cube)
def cube(x):
    return x * x * x
"""
PROGRAM = """
import numpy as np
import xla_py
from xla_py.hlo import ops

assert "Cube" in ops.__all__
x = np.float16([-2, 0.5, 3])
text = str(xla_py.parse_hlo("x = f16[3] parameter(0) y = cube(x)"))
for backend in ("interpreter", "cpu", "cuda-sim"):
    assert xla_py.compile(text, backend)(x).tolist() == [-8, 0.125, 27], backend
"""


def test_an_elementwise_op_needs_only_its_class_and_its_function(tmp_path):
    package = tmp_path / "xla_py"
    shutil.copytree(Path(xla_py.__file__).parent, package)
    with (package / "hlo/ops/elementwise.py").open("a") as classes:
        classes.write(CLASS)
    (package / "kernel/math/cube.py").write_text(FUNCTION)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
