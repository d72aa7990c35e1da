"""Compiles for the plugin. `runtime/_pjrt.cc` reads the result's fields, and then runs it alone."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xla_py.backends import lookup
from xla_py.backends.compiling import compile_in_place
from xla_py.errors import XlaError
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.jax import private, protos
from xla_py.jax.plugin.placement import Placement, placement_of
from xla_py.jax.plugin.reading import read, results_of
from xla_py.jax.plugin.targets import providing_targets
from xla_py.runtime import _native
from xla_py.runtime.environment import compiling

_PJRT_ORDER = """pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn s1 u1
    f6e2m3fn f6e3m2fn f8e5m3fnu"""
_PJRT_TYPES = {name: number for number, name in enumerate(_PJRT_ORDER.split(), start=1)}

_PROGRAM_SHAPE = 4
"""The field of an HloModuleProto that has its signature."""


class Port(NamedTuple):
    """A parameter or a result, as one device sees it."""

    element: int
    dims: tuple[int, ...]
    minor_to_major: tuple[int, ...]
    memory_kind: str
    sharding: bytes | None


@dataclass(frozen=True)
class Compiled:
    name: str
    placement: Placement
    parameters: list[Port]
    results: list[Port]
    donated: list[int]
    parts: _native.Parts
    executable: _native.Program
    """It keeps alive the code, and the callbacks that it calls."""

    def explain(self, failed_site: int, message: bytes) -> str:
        """Why a call has just failed on this thread."""
        text = message.decode(errors="replace")
        try:
            for site in self.parts.call_sites:
                if site.address == failed_site:
                    site.raise_failure(text)
        except XlaError as error:
            return str(error)
        return text

    def hlo(self, program: bytes) -> bytes:
        """An HloModuleProtoWithConfig. XLA cannot read our own ops, so it is from before passes."""
        module = private.hlo_proto_of_stablehlo(program)
        config = protos.with_field(1, next(protos.fields(module, _PROGRAM_SHAPE)))
        return protos.with_field(1, module) + protos.with_field(2, config)

    def costs(self, program: bytes) -> dict[str, float]:
        from xla_py.jax.plugin.costs import estimate_costs

        return estimate_costs(read(program).module)


def compile_program(program: bytes, options: bytes) -> Compiled:
    placement = placement_of(options)
    with compiling(), contextlib.ExitStack() as scope:
        module, text, memory_kinds = read(program)
        name, donated = module.name, _donated(module)
        if scope.enter_context(providing_targets(module)):
            text = None
        shardings: Sequence[bytes | None] = [None] * len(memory_kinds)
        if placement.replicas * placement.partitions == 1:
            executable = compile_in_place(module, lookup("cpu"), donated, text=text)
        else:
            from xla_py.backends.per_device import per_device

            is_whole = placement.partitions > 1
            each = per_device(module, placement.replicas, placement.partitions, is_whole)
            executable = each.compile(lookup("cpu"), donated)
            if is_whole:
                stated = (*each.parameter_shardings, *each.result_shardings)
                shardings = [private.sharding_proto(str(sharding)) for sharding in stated]
    assert isinstance(executable, _native.Program)
    parameters, result = executable.signature
    ports = list(map(_port, [*parameters, *results_of(result)], memory_kinds, shardings))
    count, parts = len(parameters), _native.parts_of(executable)
    return Compiled(name, placement, ports[:count], ports[count:], donated, parts, executable)


def _donated(module: Module) -> list[int]:
    """JAX pairs a donated parameter with a result, or else leaves the pairing to the compiler."""
    unpaired = re.findall(r"\((\d+),", module.annotations.get("buffer_donor", ""))
    return sorted({*map(int, unpaired), *(alias.operand for alias in module.input_output_alias)})


def _port(shape: Shape, memory_kind: str, sharding: bytes | None) -> Port:
    element = _PJRT_TYPES[str(shape.element_type)]
    return Port(element, shape.dims, shape.minor_to_major, memory_kind, sharding)
