"""The CPU as a `Backend`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from xla_py.backends import planned
from xla_py.backends.cpu.cache import compile_cached
from xla_py.backends.cpu.compiler import Lowered
from xla_py.backends.cpu.executable import NativeExecutable
from xla_py.backends.cpu.machine import Cpu, current_cpu
from xla_py.backends.cpu.pipeline import PIPELINE
from xla_py.backends.interface import Backend, Options, Timed
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes import Pass
from xla_py.passes.devices import lower_collectives


class CpuBackend(Backend):
    name = "cpu"
    pipeline = PIPELINE
    stages = MappingProxyType(
        {**planned.STAGES, "kernel": Lowered.kernels, "llvm": Lowered.llvm, "asm": Lowered.assembly}
    )
    collective_passes = (lower_collectives,)

    def compile(self, module: Module, options: Options) -> NativeExecutable:
        # The cache knows only our own pipeline.
        pipeline = None if options.pipeline is PIPELINE else options.pipeline
        machine = _cpu(options.machine)
        return NativeExecutable(
            module, lambda m: compile_cached(m, options.donate, pipeline, options.text, machine)
        )

    def lower(self, module: Module, options: Options) -> Lowered:
        return Lowered(module, options.donate, options.pipeline, _cpu(options.machine))

    def machine(self) -> Cpu:
        return current_cpu()

    def check_machine(self, machine: Machine) -> None:
        super().check_machine(machine)
        _cpu(machine).target.check_runnable()

    def measure(self, module: Module, arguments: Sequence[Any], pipeline: Sequence[Pass]) -> Timed:
        from xla_py.backends.cpu import profiling

        return profiling.measure(module, arguments, pipeline=pipeline)


class WeightKeepingBackend(CpuBackend):
    """For a host whose arrays never change, and which keeps what is packed from them."""

    def machine(self) -> Cpu:
        return _keeping_weights(current_cpu())


@functools.cache
def _keeping_weights(machine: Cpu) -> Cpu:
    return replace(machine, keeps_weights=True)


def _cpu(machine: Machine) -> Cpu:
    assert isinstance(machine, Cpu)
    return machine


BACKEND = CpuBackend()
