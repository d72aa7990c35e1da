"""Reads StableHLO's portable bytecode straight into a module, for a program on one device.

It knows what JAX writes for ordinary programs, and is several times as fast as jaxlib's converter
and our parser. For anything else it gives up, and `jax/conversion.py` asks jaxlib.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xla_py.errors import XlaError
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.module import Module
from xla_py.runtime._bytecode import Unfamiliar
from xla_py.stablehlo.building import Builder
from xla_py.stablehlo.bytecode import Bytecode
from xla_py.stablehlo.values import Values

LAYOUT, MEMORY_KIND = "mhlo.layout_mode", "mhlo.memory_kind"
_ALIAS, _DONOR = "tf.aliasing_output", "jax.buffer_donor"

_GIVING_UP = (Unfamiliar, LookupError, ValueError, TypeError, RecursionError, XlaError)
"""An op, a type or an attribute that is in no table, or that does not fit its entry."""


class Program(NamedTuple):
    module: Module
    wishes: Sequence[dict[str, Any]]
    """For each parameter and then each result, any `LAYOUT` and `MEMORY_KIND` that it asks for."""
    digest: str
    """Of all that the module follows from. Source locations do not change it."""


def try_reading(bytecode: bytes) -> Program | None:
    try:
        return read(bytecode)
    except _GIVING_UP:
        return None


def read(bytecode: bytes) -> Program:
    file = Bytecode(bytecode)
    values = Values(file)
    (((_, _, own, _), _, (contents,)),) = file.top[3]
    name = file.properties_at(own)[0]  # Its lowest bit says whether it has one.
    functions, ports = {}, {}
    for (op, _, properties, _), _, regions in contents[3]:
        if file.op_names[op] == "vhlo.func_v1":
            given, _, returned, symbol, _ = file.properties_at(properties)
            (functions[values.attribute(symbol)],) = regions
            ports[values.attribute(symbol)] = given, returned
        elif file.op_names[op] != "sdy.mesh":
            raise Unfamiliar(file.op_names[op])
    builder = Builder(file, values, functions)
    module = Module(values.attribute(name >> 1) if name & 1 else "main", builder.entry())
    parameters, results = map(values.attribute, ports["main"])
    root = module.entry.root.shape
    wishes = [*(parameters or [{}] * module.entry.parameter_count)]
    wishes += results or [{}] * (len(root.elements) if root.is_tuple else 1)
    if unknown := {key for wish in wishes for key in wish} - {LAYOUT, MEMORY_KIND, _ALIAS, _DONOR}:
        raise Unfamiliar(min(unknown))
    _note_donations(module, parameters)
    return Program(module, wishes, f"{builder.digest()} {wishes}")


def _note_donations(module: Module, parameters: Sequence[dict[str, Any]]) -> None:
    for number, wish in enumerate(parameters):
        if _ALIAS in wish:
            path = (wish[_ALIAS].value,) if module.entry.root.shape.is_tuple else ()
            module.input_output_alias[OperandAlias(path, number)] = "may-alias"
    if donors := [f"({i}, {{}})" for i, wish in enumerate(parameters) if wish.get(_DONOR)]:
        module.annotations["buffer_donor"] = f"{{ {', '.join(donors)} }}"
