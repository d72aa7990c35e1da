"""Reads the StableHLO that JAX sends, with what it asks of each parameter and result."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from xla_py.errors import UnsupportedError
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import Array
from xla_py.jax.conversion import hlo_text_to_compile, text_and_constants, with_constants
from xla_py.stablehlo import LAYOUT, MEMORY_KIND, try_reading

_SMALL_PROGRAM_BYTES = 1 << 16
"""Up to this size, printing and parsing its constants takes less time than looking for them."""


class Request(NamedTuple):
    module: Module
    text: str | None
    """What the module was parsed from, or a digest of that, if it says all about it."""
    memory_kinds: list[str]
    """Of the parameters, and then of the results."""


class _Conversion(NamedTuple):
    text: str
    wishes: list[dict[str, str]]
    arrays: list[Array]


def read(program: bytes, devices: int) -> Request:
    text: str | None
    wishes: Sequence[dict[str, str]]
    # A dump should have JAX's names and source lines, which only jaxlib's converter reads.
    if devices == 1 and not os.environ.get("XLA_PY_DUMP_TO") and (found := try_reading(program)):
        module, wishes, text = found
    else:
        text, wishes, arrays = _convert(program)
        module, text = with_constants(text, arrays, "<jax>"), None if arrays else text

    parameters, result = module.signature
    stated = [*parameters, *results_of(result)]
    wishes = wishes or [{}] * len(stated)
    shapes = [_laid_out(shape, wish) for shape, wish in zip(stated, wishes, strict=True)]
    if not all(map(Shape.identical, shapes, stated)):
        text = None
    count = len(parameters)
    result = Shape.tuple_of(shapes[count:]) if result.is_tuple else shapes[count]
    module.entry_computation_layout = Signature(tuple(shapes[:count]), result)
    return Request(module, text, [wish.get(MEMORY_KIND, "device") for wish in wishes])


def _convert(program: bytes) -> _Conversion:
    has_wishes = LAYOUT.encode() in program or MEMORY_KIND.encode() in program
    if len(program) <= _SMALL_PROGRAM_BYTES and not has_wishes:
        return _Conversion(hlo_text_to_compile(program), [], [])
    with mlir.make_ir_context() as context:
        lowered = stablehlo.deserialize_portable_artifact(context, program)
        wishes = _wishes(lowered) if has_wishes else []
        text, arrays = text_and_constants(lowered)
    return _Conversion(text, wishes, arrays)


def results_of(shape: Shape) -> Sequence[Shape]:
    return shape.elements if shape.is_tuple else (shape,)


def _wishes(program: ir.Module) -> list[dict[str, str]]:
    main: Any = ir.SymbolTable(program.operation)["main"]
    wishes = []
    for name, types in (("arg_attrs", main.type.inputs), ("res_attrs", main.type.results)):
        given = main.attributes[name] if name in main.attributes else [{}] * len(types)
        for each in given:
            wishes.append({key: each[key].value for key in (LAYOUT, MEMORY_KIND) if key in each})
    return wishes


def _laid_out(shape: Shape, wish: dict[str, str]) -> Shape:
    """Row-major, unless JAX names a layout."""
    if shape.is_tuple or any(shape.dynamic):
        raise UnsupportedError(f"the plugin takes and gives arrays of fixed sizes, not {shape}")
    mode = wish.get(LAYOUT, "default")
    if mode in ("default", "auto") or not shape.is_array:
        return shape if shape.is_row_major else shape.without_layouts()
    if not re.fullmatch(r"\{[\d,]*\}", mode):
        raise UnsupportedError(f"the layout {mode} is more than an order of dimensions")
    return shape.with_layout(map(int, re.findall(r"\d+", mode)))
