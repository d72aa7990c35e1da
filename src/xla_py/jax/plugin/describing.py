"""The program that runs, in a form that XLA can read: JAX prints it through XLA."""

from __future__ import annotations

from xla_py.backends import Backend, Executable, Options
from xla_py.hlo import ops
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops import internal
from xla_py.hlo.printer import unique_names
from xla_py.jax import private, protos
from xla_py.machine import Machine
from xla_py.passes.devices.collectives import COLLECTIVE_TARGET, as_all_reduce
from xla_py.runtime import ffi_attributes

_COLLECTIVES = (
    "all-reduce",
    "reduce-scatter",
    "all-gather",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
)
"""By their kind in `xla_py/collectives.h`."""

_NEWER_OPS = (ops.Fma,)
"""Our passes make these, and the XLA of JAX 0.10 lacks them."""

_PROGRAM_SHAPE = 4
"""The field of an HloModuleProto that has its signature."""


class PassesOnly(Backend):
    """Runs another backend's passes on one module, and keeps that. It makes nothing that runs."""

    module: Module

    def __init__(self, backend: Backend) -> None:
        self.name, self.pipeline = backend.name, backend.pipeline
        self.collective_passes = backend.collective_passes
        self._machine = backend.machine()

    def machine(self) -> Machine:
        return self._machine

    def compile(self, module: Module, options: Options) -> Executable:
        self.module = self.lower(module, options)
        name_as_xla_would(self.module)
        return Executable(self.module)


def name_as_xla_would(module: Module) -> None:
    """XLA renames what is not unique in the whole module, and a profile must use the same names.

    A call of the communicator gets the name of its collective, which is what people look for.
    """
    nodes = [node for computation in reversed(module.computations) for node in computation]
    for node in nodes:
        if isinstance(node, ops.CustomCall) and node.custom_call_target == COLLECTIVE_TARGET:
            node.name = _COLLECTIVES[ffi_attributes.parse(node.backend_config)["kind"]]
    for node, name in unique_names(nodes).items():
        node.name = name.removeprefix("%")


def proto_with_config(module: Module, grid: Grid) -> bytes:
    """An HloModuleProtoWithConfig."""
    proto = private.hlo_proto_of_text(text_for_xla(module))
    signature = next(protos.fields(proto, _PROGRAM_SHAPE))
    config = protos.message({1: signature, 4: grid.replicas, 5: grid.partitions})
    return protos.message({1: proto, 2: config})


def text_for_xla(module: Module) -> str:
    """A kernel becomes a fusion, and any other op that XLA lacks a custom call, `xla_py.OPCODE`."""
    module = module.clone()
    for computation in module.computations:
        for node in computation.instructions:
            if (stand_in := _stand_in(node)) is not None:
                stand_in.name, stand_in.annotations = node.name, node.annotations
                computation.replace(node, stand_in)
    return str(module)


def _stand_in(node: Instruction) -> Instruction | None:
    if isinstance(node, ops.CustomCall) and node.custom_call_target == COLLECTIVE_TARGET:
        return as_all_reduce(node)
    if type(node).__module__ != internal.__name__ and not isinstance(node, _NEWER_OPS):
        return None
    if isinstance(node, ops.Fusion):
        return ops.Fusion(*node.operands, shape=node.shape, kind="kCustom", calls=node.calls)
    callees = tuple(node.callees)
    settings = (
        f"{key}={value}"
        for key, value in node.attribute_values.items()
        if value != node.attributes[key].default and value not in callees
    )
    return ops.CustomCall(
        *node.operands,
        shape=node.shape,
        custom_call_target=f"xla_py.{node.opcode}",
        called_computations=callees,
        backend_config=" ".join(settings),
    )
