"""A module with its arguments, and how to edit the two together."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xla_py.backends.compiling import parameter_numbers
from xla_py.backends.interpreter.values import as_argument
from xla_py.backends.per_device import per_device_if_needed
from xla_py.errors import ArgumentError
from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.literal import named_leaves
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.hlo.stacks import stacked, unstacked
from xla_py.hlo.types import Array
from xla_py.passes.dce import dce
from xla_py.passes.editing import make_tuple


@dataclass
class Case:
    module: Module
    arguments: list[Any]
    donate: tuple[int, ...] = ()
    devices: int = 1
    """If several, the module is what each runs, and every array is a stack of one for each."""

    def arguments_by_device(self) -> list[Sequence[Any]]:
        if self.devices == 1:
            return [self.arguments]
        shape = Shape.tuple_of(parameter.shape for parameter in self.module.entry.parameters)
        return unstacked(self.arguments, shape, self.devices)

    def draft(self) -> Self:
        """A copy to edit, whose signature is free to change. `tidied` ends the editing."""
        module = self.module.clone()
        module.entry_computation_layout = None
        module.input_output_alias.clear()
        counts = ("replica_count", "num_partitions") if self.devices > 1 else ()
        # Several of the others have an entry for each parameter.
        module.annotations = {k: v for k, v in module.annotations.items() if k in counts}
        return replace(self, module=module, arguments=list(self.arguments))

    def given(self, value: Any, shape: Shape, name: str) -> Instruction:
        """An instruction that gives `value`, from a new parameter for each array in it."""
        if shape.is_tuple:
            parts = enumerate(zip(value, shape.elements, strict=True))
            return make_tuple([self.given(*part, f"{name}.{i}") for i, part in parts])
        if not shape.is_array:
            return ops.AfterAll()
        self.arguments.append(np.array(value))
        parameter = ops.Parameter(number=len(self.arguments) - 1, shape=shape, name=name)
        return self.module.entry.add(parameter)

    def tidied(self) -> Self:
        """Without dead code, tuples that are only taken apart again, or unused parameters."""
        entry = self.module.entry
        for node in entry:
            if isinstance(node, ops.GetTupleElement) and isinstance(node.operand, ops.Tuple):
                entry.replace(node, node.operand.operands[node.index])
        dce(self.module)
        for node in reversed(entry.instructions) if self.devices > 1 else ():
            # No device waits for an unused collective if all drop it.
            is_idle = isinstance(node, ops.Collective) or not node.has_side_effect
            is_used = node.users or node is entry.root or isinstance(node, ops.Parameter)
            if is_idle and not is_used and node.parent:  # It may have gone with its last user.
                entry.remove(node)
        arguments: list[Any] = []
        donate = []
        for parameter, argument in zip(entry.parameters, self.arguments, strict=True):
            if parameter.users or parameter is entry.root:
                donate += [len(arguments)] * (parameter.number in self.donate)
                parameter.number = len(arguments)
                arguments.append(argument)
            else:
                entry.remove(parameter)
        return replace(self, arguments=arguments, donate=tuple(donate))


def prepared(module: Module, arguments: Sequence[Any], donate: Iterable[int] | None = None) -> Case:
    """A case of copies, which are checked. By default, it donates what the module aliases."""
    if program := per_device_if_needed(module, arguments):
        program.require_static()
        program.groups()  # Their faults are reported now.
        stacks = stacked(program.distributed(arguments))
        return Case(program.module, list(stacks), devices=program.grid.size)
    parameters = module.entry.parameters
    if len(arguments) != len(parameters):
        count = len(parameters)
        raise ArgumentError(f"the module takes {count} arguments, but got {len(arguments)}")
    values = [
        copy.deepcopy(as_argument(argument, p.shape, f"parameter {p.number} ({p.name})"))
        for argument, p in zip(arguments, parameters, strict=True)
    ]
    donated = {alias.operand for alias in module.input_output_alias} if donate is None else donate
    return Case(module.clone(), values, parameter_numbers(donated, len(parameters)))


def outputs_of(node: Instruction) -> list[Instruction]:
    """The instructions that nested tuples gather."""
    if not isinstance(node, ops.Tuple):
        return [node]
    return [output for operand in node.operands for output in outputs_of(operand)]


def leaves(value: Any) -> Sequence[Array]:
    return [array for _, array in named_leaves(value)]
