"""From a module to object code, and the stages on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xla_py.backends.cpu.artifact import Artifact
from xla_py.backends.cpu.emission import Batch, to_assembly
from xla_py.backends.cpu.entry import EntryWriter
from xla_py.backends.cpu.functions import Function, Functions
from xla_py.backends.cpu.kernel_cache import KernelCache
from xla_py.backends.cpu.machine import Cpu, current_cpu
from xla_py.backends.cpu.pieces import Pieces, module_text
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
    """A planned module, whose kernels are written when they are first wanted."""

    def __init__(
        self,
        module: Module,
        donate: Sequence[int] = (),
        pipeline: Sequence[Pass | str] | None = None,
        machine: Cpu | None = None,
        probes: Probes | None = None,
    ) -> None:
        self._cpu, self._probes = machine or current_cpu(), probes
        super().__init__(module, donate, PIPELINE if pipeline is None else pipeline, self._cpu)
        self._written: tuple[Functions, EntryWriter] | None = None
        self._dump.write("decisions", "txt", self.decisions)
        self._dump.write("kernels", "txt", self.kernels)
        self._dump.write("module", "ll", self.llvm)
        self._dump.write("module", "s", self.assembly)

    def _write(
        self, on_written: Callable[[Function], None] | None = None, cache: KernelCache | None = None
    ) -> tuple[Functions, EntryWriter]:
        announce("writing kernels")
        functions = Functions(self.plan, self._cpu, on_written, cache)
        entry = self.module.entry
        return functions, EntryWriter(self.plan, functions.callees, self._cpu, self._probes, entry)

    def _code(self) -> tuple[Functions, EntryWriter]:
        self._written = self._written or self._write()
        return self._written

    @property
    def worker_bytes(self) -> int:
        return self._code()[1].worker_bytes

    def _scheduling_decisions(self, launch: Launch, fusion: ops.Fusion) -> Iterable[Decision]:
        return self._code()[0].callees[fusion].decisions

    def kernels(self) -> str:
        written = self._code()[0].written
        return "\n".join(print_kernel(f.name, f.code.kernel) for f in written if f.code)

    def llvm(self) -> str:
        functions, entry = self._code()
        parts = *entry.shared, *entry.tasks, *entry.control
        return module_text(self._cpu.target, functions.written, *parts)

    def assembly(self) -> str:
        return to_assembly(self.llvm(), self._cpu.target)

    def artifact(self, cache: KernelCache | None = None) -> Artifact:
        """LLVM starts on each kernel as it is written. `cache` spares both, and keeps new ones."""
        with Batch(self._cpu.target) as batch:
            pieces = Pieces(batch, self._cpu)
            for function in self._written[0].written if self._written else ():
                pieces.add(function)
            _, entry = self._written or self._write(pieces.add, cache)
            announce("LLVM")
            objects = pieces.finish(entry)
        if cache:
            cache.save({name: objects[number] for name, number in pieces.numbers.items()})
            objects += dict.fromkeys(cache.found.values())
        return Artifact(
            objects=tuple(objects),
            constants=tuple(entry.constants),
            call_sites=tuple(entry.call_sites),
            arena_bytes=self.plan.arena_bytes,
            worker_bytes=entry.worker_bytes,
            donations=self.plan.donations,
            packings=entry.packings,
        )


def lower(module: Module, machine: Cpu | None = None) -> Lowered:
    return Lowered(module, machine=machine)


def compile_module(
    module: Module,
    donate: Sequence[int] = (),
    pipeline: Sequence[Pass | str] | None = None,
    machine: Cpu | None = None,
    cache: KernelCache | None = None,
) -> Artifact:
    return Lowered(module, donate, pipeline, machine).artifact(cache)
