"""Whatever a public function of JAX lowers to, we compile with no JAX in the process.

When a new JAX fails this, either support what it now writes, or tell `surface_calls.py` how to
call its new function, or why that is never lowered.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")

from surface_lowering import public_functions, text_of, without_names

DTYPES = ["float32", "int32", "complex64", "bool"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", ["lax", "numpy", "nn", "random", "scipy"])
def test_every_public_function_compiles(package):
    texts, faults = {}, []
    for name, function in public_functions(f"jax.{package}").items():
        try:
            text = text_of(name, function, DTYPES)
        except Exception as error:
            faults.append(f"{name} is neither lowered nor listed with a reason: {error!r}")
        else:
            texts.setdefault(without_names(text), (name, text))
    assert not faults, "\n".join(faults)
    assert len(texts) > 30

    command = [sys.executable, Path(__file__).with_name("compile_without_jax.py")]
    given = json.dumps(dict(texts.values()))
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stdout, done.stdout + done.stderr
