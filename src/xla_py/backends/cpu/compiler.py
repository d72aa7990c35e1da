"""From a module to object code, and the stages on the way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xla_py.backends.cpu.artifact import Artifact
from xla_py.backends.cpu.emission import Emitter, module_text, to_assembly
from xla_py.backends.cpu.entry import EntryWriter
from xla_py.backends.cpu.kernels import generate_kernels
from xla_py.backends.cpu.machine import Cpu, current_cpu
from xla_py.backends.cpu.pipeline import PIPELINE
from xla_py.backends.cpu.probes import Probes
from xla_py.backends.planned import Planned
from xla_py.hlo import ops
from xla_py.hlo.decisions import Decision
from xla_py.hlo.module import Module
from xla_py.kernel.printer import print_kernel
from xla_py.passes import Pass
from xla_py.passes.planning.plan import Launch
from xla_py.passes.stages import announce


class Lowered(Planned):
    """A planned module with its kernels. If `emits_early`, LLVM starts on each as it is written."""

    def __init__(
        self,
        module: Module,
        donate: Sequence[int] = (),
        pipeline: Sequence[Pass | str] | None = None,
        machine: Cpu | None = None,
        probes: Probes | None = None,
        emits_early: bool = False,
    ) -> None:
        machine = machine or current_cpu()
        super().__init__(module, donate, PIPELINE if pipeline is None else pipeline, machine)
        announce("writing kernels")
        self._target, self._emitter = machine.target, Emitter(machine)
        on_function = self._emitter.add if emits_early else None
        self._kernels = generate_kernels(self.plan, machine, on_function)
        self._entry = EntryWriter(self.plan, self._kernels, machine, probes, module.entry.root)
        self._dump.write("decisions", "txt", self.decisions)
        self._dump.write("kernels", "txt", self.kernels)
        self._dump.write("module", "ll", self.llvm)
        self._dump.write("module", "s", self.assembly)

    @property
    def worker_bytes(self) -> int:
        return self._entry.worker_bytes

    def _scheduling_decisions(self, launch: Launch, fusion: ops.Fusion) -> Iterable[Decision]:
        return self._kernels.callees[fusion].decisions

    def kernels(self) -> str:
        return "\n".join(print_kernel(f.name, f.code.kernel) for f in self._kernels.functions)

    def llvm(self) -> str:
        return module_text(self._target, self._kernels.functions, str(self._entry))

    def assembly(self) -> str:
        return to_assembly(self.llvm(), self._target)

    def artifact(self) -> Artifact:
        announce("LLVM")
        return Artifact(
            objects=self._emitter.finish(self._kernels.functions, str(self._entry)),
            constants=tuple(self._entry.constants),
            call_sites=tuple(self._entry.call_sites),
            arena_bytes=self.plan.arena_bytes,
            worker_bytes=self.worker_bytes,
            donations=self.plan.donations,
        )


def lower(module: Module, machine: Cpu | None = None) -> Lowered:
    return Lowered(module, machine=machine)


def compile_module(
    module: Module,
    donate: Sequence[int] = (),
    pipeline: Sequence[Pass | str] | None = None,
    machine: Cpu | None = None,
) -> Artifact:
    return Lowered(module, donate, pipeline, machine, emits_early=True).artifact()
