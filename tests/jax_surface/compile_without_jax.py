"""Compiles the named texts of a JSON object on stdin, and prints what fails. JAX cannot load."""

import json
import sys

sys.modules["jax"] = sys.modules["jaxlib"] = None

import xla_py  # noqa: E402

for name, text in json.load(sys.stdin).items():
    try:
        xla_py.compile(text)
    except xla_py.XlaError as error:
        print(f"{name}: {error}")
